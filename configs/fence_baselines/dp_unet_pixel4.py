# The paper's DP U-Net: standard convolutions on the color image and both views, at the size of freq_dp_net_pixel4.
_base_ = "../freq_dp_net_pixel4.py"

model = dict(
    guide=None, reads=("image", "left", "right"), backbone=dict(global_share=0, widths=(32, 64, 128, 256, 624))
)
