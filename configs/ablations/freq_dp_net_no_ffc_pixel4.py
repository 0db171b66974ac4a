# The paper's ablation with standard convolutions instead of Fourier convolutions.
_base_ = "../freq_dp_net_pixel4.py"

model = dict(backbone=dict(global_share=0, widths=(32, 64, 128, 256, 624)))
