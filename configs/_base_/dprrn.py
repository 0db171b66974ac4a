# DPRRN (Li, Monno and Okutomi, BMVC 2022) and its two training stages, as specified in the paper.
model = dict(
    type="DPRRN",
    channels=1,
    detector=dict(backbone=dict(type="UNetResBlock", widths=(32, 64, 128, 256)), head=dict(type="MaskHead")),
    remover=dict(backbone=dict(type="UNetResBlock", widths=(32, 64, 128, 256)), head=dict(type="ResidualHead")),
    fuser=dict(backbone=dict(type="UNetResBlock", widths=(64, 128, 256, 512)), head=dict(type="ResidualHead")),
)

_detection_losses = dict(
    mask_left=dict(type="BCELoss", prediction="mask_logit_left", target="mask_left"),
    mask_right=dict(type="BCELoss", prediction="mask_logit_right", target="mask_right"),
)
stages = dict(
    detect=dict(epochs=100, batch_size=12, crop=(480, 120), losses=_detection_losses),
    remove=dict(
        epochs=400,
        batch_size=12,
        crop=(480, 120),
        losses=dict(
            **_detection_losses,
            left=dict(type="SSIMLoss", prediction="restored_left", target="clean_left"),
            right=dict(type="SSIMLoss", prediction="restored_right", target="clean_right"),
            fused=dict(type="SSIMLoss", prediction="restored", target="clean"),
        ),
        schedule=dict(type="StepDecay", milestones=(120 / 400, 240 / 400, 360 / 400), factor=0.2),
    ),
)
