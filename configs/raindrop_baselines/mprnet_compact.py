# MPRNet, sized for a CPU.
_base_ = ["../_base_/networks/mprnet.py", "../_base_/raindrops_compact.py"]

model = dict(backbone=dict(widths=(12, 24, 48), blocks=1, last_width=16, last_blocks=1))
stages = dict(restore=dict(losses=dict(_base_.losses, psnr=_base_.psnr)))
