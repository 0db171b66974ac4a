# NAFNet with its authors' recipe for SIDD.
_base_ = ["../_base_/networks/nafnet.py", "../_base_/raindrops_paper.py", "../_base_/evaluators.py"]

stages = dict(
    restore=dict(
        steps=200_000,
        batch_size=32,
        crop=(256, 256),
        losses=_base_.losses,
        schedule=dict(type="CosineDecay", floor=1e-4),
    )
)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1e-3, betas=(0.9, 0.9), weight_decay=0), clip_grad=dict(max_norm=0.01)
)
train_cfg = dict(precision="exact", validations=50, layer_cache=dict(reuse=4))
