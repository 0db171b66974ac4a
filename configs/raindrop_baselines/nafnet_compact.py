# NAFNet, sized for a CPU. Without the PSNRLoss `floor`, the clear samples would dominate the loss.
_base_ = ["../_base_/networks/nafnet.py", "../_base_/raindrops_compact.py"]

model = dict(backbone=dict(width=16, encoder_blocks=(1, 1, 2), middle_blocks=2, decoder_blocks=(1, 1, 1)))
_base_.losses.pixels.floor = 3e-4
stages = dict(restore=dict(losses=_base_.losses))
