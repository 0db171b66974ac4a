# RDPD+ with its authors' recipe: batches of 8 single frames alternate with batches of 2 clips.
# Their 512 px crops do not fit these frames.
_base_ = ["../_base_/networks/rdpd.py", "../_base_/raindrops_paper.py", "../_base_/evaluators.py"]

stages = dict(
    restore=dict(
        epochs=140,
        batch_size=8,
        crop=(384, 384),
        clip_lengths=(1, 4),
        losses=_base_.losses,
        schedule=dict(type="StepDecay", milestones=(40 / 140, 80 / 140, 120 / 140), factor=0.5),
    )
)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=5e-5))
train_cfg = dict(precision="exact", validations=50, layer_cache=dict(reuse=4))
