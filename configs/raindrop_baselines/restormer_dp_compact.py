# Restormer on both views, for a CPU.
# Unlike the authors' it keeps the residual head: a short run cannot afford to learn the identity first.
_base_ = "restormer_compact.py"

model = dict(reads=("left", "right"), backbone=dict(stem_skip=True))
