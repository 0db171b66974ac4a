# The paper's ablation without the cost volume: the views are concatenated to the input.
_base_ = "../freq_dp_net_pixel4.py"

model = dict(guide=None, reads=("image", "left", "right"), backbone=dict(widths=(32, 64, 128, 256, 728)))
