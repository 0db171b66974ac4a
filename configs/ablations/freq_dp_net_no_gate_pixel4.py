# The paper's ablation with concatenation instead of the attention gate.
_base_ = "../freq_dp_net_pixel4.py"

model = dict(backbone=dict(fusion=dict(type="Concatenation")))
