# Freq-DP Net, followed by LaMa-Fence on the predicted mask, sized for a CPU.
_base_ = ["_base_/fence_parts_compact.py", "_base_/fences_varied.py", "_base_/evaluators.py"]

model = dict(type="SegmentThenInpaint", segmenter=_base_.segmenter, inpainter=_base_.inpainter)
stages = dict(segment=dict(_base_.segment, lr_factor=3), inpaint=_base_.inpaint)
