# Freq-DP Net, which segments the fence, sized for a CPU.
_base_ = ["_base_/fence_parts_compact.py", "_base_/fences_varied.py", "_base_/evaluators.py"]

model = _base_.segmenter
stages = dict(segment=_base_.segment)
optim_wrapper = dict(optimizer=dict(lr=6e-3))
train_cfg = dict(select_by="mask_f1")
