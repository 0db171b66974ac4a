# Fine-tunes the shipped Unveil on the synthesis that it was trained on. docs/guides/fine_tune.md adds an obstruction.
_base_ = "../unveil.py"

load_from = "unveil"
stages = dict(
    _delete_=True,
    fine_tune=dict(
        steps=500,
        batch_size=3,
        crop=(192, 192),
        losses=_base_.stages.wide.losses,
        schedule=dict(type="CosineDecay", warmup=0.05),
    ),
)
optim_wrapper = dict(optimizer=dict(lr=8e-5, kernel_decay=0))
train_cfg = dict(validations=2, layer_cache=dict(reuse=4))
