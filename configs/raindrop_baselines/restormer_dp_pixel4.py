# Restormer on both views, in its authors' dual-pixel variant.
_base_ = "restormer_pixel4.py"

model = dict(reads=("left", "right"), backbone=dict(stem_skip=True), head=dict(type="LinearHead"))
