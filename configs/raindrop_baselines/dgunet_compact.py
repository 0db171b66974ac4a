# DGUNet, sized for a CPU.
_base_ = ["../_base_/networks/dgunet.py", "../_base_/raindrops_compact.py"]

model = dict(backbone=dict(widths=(8, 8, 16, 40), step_width=8, rank=4, last_width=16))
stages = dict(restore=dict(losses=dict(_base_.losses, psnr=_base_.psnr)))
