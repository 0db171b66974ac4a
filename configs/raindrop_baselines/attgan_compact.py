# AttGAN, sized for a CPU. It omits the perceptual loss, which needs pretrained weights.
_base_ = ["../_base_/networks/attgan.py", "../_base_/raindrops_compact.py"]

model = dict(backbone=dict(width=16, attention_width=8, attention_blocks=2))
_base_.losses.perceptual = None
_base_.adversary.discriminator.update(widths=(4, 8, 8), grid=6, hidden=32)
stages = dict(restore=dict(losses=_base_.losses, adversary=_base_.adversary))
