# Unveil with an additive offset only, without the gains that invert the blending.
_base_ = "../unveil.py"

model = dict(gains=False)
