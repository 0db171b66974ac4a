# A U-Net on both views. `encoder` accepts any timm encoder.
_base_ = "../_base_/raindrops_compact.py"

model = dict(
    type="EndToEnd",
    reads=("left", "right"),
    backbone=dict(type="TimmUNet", encoder="mobilenetv3_small_050", width=8, largest_width=32),
    head=dict(type="ResidualHead", bias=False),
)
stages = dict(restore=dict(losses=dict(pixels=_base_.psnr)))
