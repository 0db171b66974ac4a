# Freq-DP Net, which segments the fence, at the paper's size.
_base_ = ["_base_/fence_parts_pixel4.py", "_base_/fences_paper.py", "_base_/evaluators.py"]

model = _base_.segmenter
stages = dict(segment=_base_.segment)
train_cfg = dict(select_by="mask_f1")
