# Unveil, the dpobs model for every obstruction type. docs/model_card.md gives the reasons for its design.
_base_ = ["_base_/networks/unveil.py", "_base_/everything.py", "_base_/compact.py", "_base_/evaluators.py"]

# Small crops converge fastest. Larger crops then add context, and a lower PSNRLoss `floor` preserves clear pixels.
_losses = _base_.losses
stages = dict(
    small=dict(
        steps=14000,
        batch_size=8,
        crop=(96, 96),
        echoes=3,
        losses=_losses,
        schedule=dict(type="CosineDecay", warmup=0.01, span=(0, 0.3)),
    ),
    large=dict(
        steps=12000,
        batch_size=6,
        crop=(160, 160),
        echoes=3,
        losses=dict(_losses, pixels=dict(_losses.pixels, floor=2.5e-4)),
        schedule=dict(type="CosineDecay", warmup=0.01, span=(0.3, 0.75)),
        keep_optimizer=True,
    ),
    wide=dict(
        steps=3200,
        batch_size=4,
        crop=(224, 224),
        echoes=3,
        losses=dict(_losses, pixels=dict(_losses.pixels, floor=6e-5)),
        schedule=dict(type="CosineDecay", span=(0.75, 1)),
        keep_optimizer=True,
    ),
)
model = dict(presence=(0.2, 0.4))
data = dict(working_width=1008)  # full Pixel frames have better validation metrics at half resolution
optim_wrapper = dict(clip_grad=dict(max_norm=100))
train_cfg = dict(ema=0.998, validations=5)
