# The paper's RGB U-Net: standard convolutions on the color image only, at the size of freq_dp_net_pixel4.
_base_ = "../freq_dp_net_pixel4.py"

model = dict(guide=None, backbone=dict(global_share=0, widths=(32, 64, 128, 256, 624)))
