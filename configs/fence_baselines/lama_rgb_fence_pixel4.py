# LaMa on the color image, without a mask, with the recipe of lama_fence_pixel4.
_base_ = ["../_base_/fence_parts_pixel4.py", "../_base_/fences_paper.py", "../_base_/evaluators.py"]

model = dict(type="EndToEnd", channels=3, backbone=_base_.inpainter.backbone, head=_base_.inpainter.head)
for _component in (_base_.inpaint.losses.pixels, _base_.inpaint.losses.perceptual, _base_.inpaint.adversary):
    _component.prediction = "restored"
stages = dict(restore=_base_.inpaint)
