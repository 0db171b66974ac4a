# DPRRN, narrow enough for a CPU. The recipe is not the paper's; docs/model_card.md gives the reasons.
_base_ = ["_base_/dprrn.py", "_base_/raindrops_varied.py", "_base_/compact.py", "_base_/evaluators.py"]

model = dict(
    detector=dict(backbone=dict(widths=(8, 16, 24, 32))),
    remover=dict(backbone=dict(widths=(8, 16, 24, 48))),
    fuser=dict(backbone=dict(widths=(8, 24, 40, 64))),
)
stages = dict(
    detect=dict(epochs=1, batch_size=4, crop=(96, 96)),
    remove=dict(
        epochs=14,
        batch_size=4,
        crop=(96, 96),
        losses=dict(pixels=dict(type="L1Loss", prediction="restored", target="clean", weight=20)),
        schedule=dict(_delete_=True, type="CosineDecay"),
    ),
)
