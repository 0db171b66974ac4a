# The ablation without the cost volume, at the size of freq_dp_net_compact.
_base_ = "../freq_dp_net_compact.py"

model = dict(guide=None, reads=("image", "left", "right"), backbone=dict(widths=(8, 24, 32, 48, 68)))
