# CCN's raindrop network, sized for a CPU.
_base_ = ["../_base_/networks/ccn.py", "../_base_/raindrops_compact.py"]

model = dict(backbone=dict(width=8))
stages = dict(restore=dict(losses=dict(_base_.losses, psnr=_base_.psnr)))
