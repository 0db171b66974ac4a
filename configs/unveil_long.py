# Trains the shipped weights further on the wide synthesis. It needs a GPU, and its hyperparameters are untuned.
_base_ = "_base_/everything_wide.py"

stages = dict(
    _delete_=True,
    long=dict(
        steps=40000,
        batch_size=32,
        crop=(320, 320),
        losses=dict(
            _base_.losses,
            pixels=dict(_base_.losses.pixels, floor=1.5e-4),
            # PSNR barely penalizes errors of a few levels, which are visible as a ghost on a plain sky.
            ghosts=dict(type="CharbonnierLoss", prediction="restored", target="clean", weight=80),
        ),
        schedule=dict(type="CosineDecay", warmup=0.02),
    ),
)
data = dict(scene_cache_gb=8)
optim_wrapper = dict(optimizer=dict(lr=1.2e-3))
train_cfg = dict(ema=0.999, validations=3, workers=14, layer_cache=dict(reuse=32, depth=32, margin=32))
load_from = "unveil"
