# RDPD+, sized for a CPU. It trains on single frames only, so that its samples equal those of the other baselines.
_base_ = ["../_base_/networks/rdpd.py", "../_base_/raindrops_compact.py"]

model = dict(backbone=dict(widths=(16, 24, 32, 48, 56)))
stages = dict(restore=dict(losses=_base_.losses))
