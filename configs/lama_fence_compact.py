# LaMa-Fence, which inpaints the ground-truth mask, sized for a CPU.
_base_ = ["_base_/fence_parts_compact.py", "_base_/fences_varied.py", "_base_/evaluators.py"]

model = _base_.inpainter
stages = dict(inpaint=_base_.inpaint)
