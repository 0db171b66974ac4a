# Unveil and its losses. A lower PSNRLoss `floor` gives nearly clear samples more weight.
model = dict(
    type="Unveil",
    backbone=dict(type="PlainUNet", widths=(32, 48, 96, 128, 192), blocks=(1, 1, 2, 2, 2)),
    head=dict(type="SubpixelHead"),
)
losses = dict(
    pixels=dict(type="PSNRLoss", prediction="restored", target="clean", floor=7e-4),
    opacity=dict(type="OpacityLoss", prediction="mask_opacity_logit", target="mask", weight=10),
)
