# The ablation with concatenation instead of the attention gate, at the size of freq_dp_net_compact.
_base_ = "../freq_dp_net_compact.py"

model = dict(backbone=dict(fusion=dict(type="Concatenation")))
