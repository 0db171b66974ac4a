# Unveil without the fill from unobstructed neighboring pixels.
_base_ = "../unveil.py"

model = dict(fill=False)
