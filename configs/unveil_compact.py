# Unveil with the parameter limit, samples, crop size and batch size of the compact raindrop models.
_base_ = ["_base_/networks/unveil.py", "_base_/raindrops_compact.py"]

model = dict(backbone=dict(widths=(16, 32, 64, 88), blocks=(1, 1, 1, 2)))
stages = dict(restore=dict(losses=_base_.losses, schedule=dict(warmup=0.02)))
