# The paper's ablation without raindrop detection.
_base_ = "../dprrn_pixel4.py"

model = dict(detector=None)
stages = dict(detect=None, remove=dict(losses=dict(mask_left=None, mask_right=None)))
