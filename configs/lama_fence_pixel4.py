# LaMa-Fence, which inpaints the ground-truth mask, at the paper's size.
_base_ = ["_base_/fence_parts_pixel4.py", "_base_/fences_paper.py", "_base_/evaluators.py"]

model = _base_.inpainter
stages = dict(inpaint=_base_.inpaint)
