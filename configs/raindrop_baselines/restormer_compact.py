# Restormer on the mean of the views, sized for a CPU.
_base_ = ["../_base_/networks/restormer.py", "../_base_/raindrops_compact.py"]

model = dict(backbone=dict(width=12, blocks=(1, 1, 1, 2), refinement=1))
stages = dict(restore=dict(losses=dict(_base_.losses, psnr=_base_.psnr)))
