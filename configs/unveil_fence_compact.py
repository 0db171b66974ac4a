# Unveil with the parameter limit, samples, crop size and batch size of the compact fence models.
_base_ = ["_base_/networks/unveil.py", "_base_/fences_varied.py", "_base_/compact.py", "_base_/evaluators.py"]

model = dict(backbone=dict(widths=(16, 32, 64, 88), blocks=(1, 1, 1, 2)))
stages = dict(
    restore=dict(
        epochs=15, batch_size=4, crop=(96, 96), losses=_base_.losses, schedule=dict(type="CosineDecay", warmup=0.02)
    )
)
