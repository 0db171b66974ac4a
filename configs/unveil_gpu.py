# Unveil from scratch on a GPU, with 13 CPU workers. The shipped weights ran it with train_cfg.layer_cache=None.
_base_ = "unveil.py"

stages = dict(
    small=None,
    large=dict(
        steps=7200,
        batch_size=32,
        crop=(256, 256),
        echoes=4,
        schedule=dict(warmup=0.02, span=(0, 0.78)),
        keep_optimizer=False,
    ),
    wide=dict(steps=750, batch_size=24, crop=(320, 320), echoes=4, schedule=dict(span=(0.78, 1))),
)
synthesis = dict(varied=0.7)
data = dict(generated=60)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
train_cfg = dict(
    ema=0.997, validations=2, workers=13, render_on_cpu=True, layer_cache=dict(reuse=32, depth=24, margin=32)
)
