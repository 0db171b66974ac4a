# The ablation with standard convolutions instead of Fourier convolutions, at the size of freq_dp_net_compact.
_base_ = "../freq_dp_net_compact.py"

model = dict(backbone=dict(global_share=0, widths=(8, 24, 32, 40, 56)))
