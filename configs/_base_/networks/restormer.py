# Restormer (Zamir et al., CVPR 2022) and its loss.
model = dict(
    type="EndToEnd",
    backbone=dict(type="Restormer"),
    head=dict(type="ResidualHead", kernel_size=3, bias=False, padding_mode="zeros"),
)
losses = dict(pixels=dict(type="L1Loss", prediction="restored", target="clean"))
