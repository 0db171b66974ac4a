# CCN's raindrop network with its authors' recipe. Their 128 px patches at a stride of 80 are 24 per frame here.
_base_ = ["../_base_/networks/ccn.py", "../_base_/raindrops_paper.py", "../_base_/evaluators.py"]

stages = dict(
    restore=dict(
        epochs=80 * 24,
        batch_size=24,
        crop=(128, 128),
        losses=_base_.losses,
        schedule=dict(type="StepDecay", milestones=(20 / 80, 40 / 80, 60 / 80), factor=0.2),
    )
)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3))
train_cfg = dict(precision="exact", validations=50, layer_cache=dict(reuse=4))
