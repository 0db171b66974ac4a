# RDPD+ (Abuolaim et al., ICCV 2021) and its losses.
model = dict(
    type="EndToEnd",
    reads=("left", "right", "radial"),
    backbone=dict(type="RecurrentUNet"),
    head=dict(type="ClippedHead"),
)
losses = dict(
    pixels=dict(type="MSELoss", prediction="restored", target="clean"),
    edges=dict(type="SobelLoss", prediction="restored", target="clean"),
)
