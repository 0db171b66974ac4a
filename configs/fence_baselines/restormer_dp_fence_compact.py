# Restormer on the color image and both views, sized for a CPU.
# Unlike the authors' dual-pixel variant, it keeps the residual head: a short run has no time to learn the identity.
_base_ = "restormer_rgb_fence_compact.py"

model = dict(reads=("image", "left", "right"), backbone=dict(stem_skip=True))
