# Restormer on the color image, sized for a CPU, with the recipe of lama_fence_compact.
_base_ = [
    "../_base_/networks/restormer.py",
    "../_base_/fence_parts_compact.py",
    "../_base_/fences_varied.py",
    "../_base_/evaluators.py",
]

model = dict(channels=3, backbone=dict(width=12, blocks=(1, 1, 1, 2), refinement=1))
stages = dict(restore=_base_.inpaint)
