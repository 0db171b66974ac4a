# Restormer on the color image and both views, in its authors' dual-pixel variant.
_base_ = "restormer_rgb_fence_pixel4.py"

model = dict(reads=("image", "left", "right"), backbone=dict(stem_skip=True), head=dict(type="LinearHead"))
