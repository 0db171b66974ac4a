# Restormer's progressive learning: the crop size grows and the batch size shrinks, with one optimizer and schedule.
_base_ = "networks/restormer.py"


def _make_stage(start, end, batch_size, crop_size):
    """`start` and `end` are in thousands of steps. The learning rate is constant until 92, then decays until 300."""
    span = (max(start - 92, 0) / 208, (end - 92) / 208)
    return dict(
        steps=1000 * (end - start),
        batch_size=batch_size,
        crop=(crop_size, crop_size),
        losses=_base_.losses,
        schedule=dict(type="CosineDecay", floor=1e-6 / 3e-4, span=span),
        keep_optimizer=True,
    )


stages = dict(
    crop128=_make_stage(0, 92, 64, 128),
    crop160=_make_stage(92, 156, 40, 160),
    crop192=_make_stage(156, 204, 32, 192),
    crop256=_make_stage(204, 240, 16, 256),
    crop320=_make_stage(240, 276, 8, 320),
    crop384=_make_stage(276, 300, 8, 384),
)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=3e-4, weight_decay=1e-4), clip_grad=dict(max_norm=0.01))
train_cfg = dict(precision="exact", validations=50, layer_cache=dict(reuse=4))
