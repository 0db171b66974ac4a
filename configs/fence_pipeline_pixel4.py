# Freq-DP Net, followed by LaMa-Fence on the predicted mask, at the paper's size.
_base_ = ["_base_/fence_parts_pixel4.py", "_base_/fences_paper.py", "_base_/evaluators.py"]

model = dict(type="SegmentThenInpaint", segmenter=_base_.segmenter, inpainter=_base_.inpainter)
stages = dict(segment=_base_.segment, inpaint=_base_.inpaint)
