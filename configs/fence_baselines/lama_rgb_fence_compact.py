# LaMa on the color image, sized for a CPU: lama_fence_compact without a mask.
_base_ = ["../_base_/fence_parts_compact.py", "../_base_/fences_varied.py", "../_base_/evaluators.py"]

model = dict(type="EndToEnd", channels=3, backbone=_base_.inpainter.backbone, head=_base_.inpainter.head)
stages = dict(restore=_base_.inpaint)
