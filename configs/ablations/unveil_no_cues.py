# Unveil without the disparity cues in its input.
_base_ = "../unveil.py"

model = dict(cues=False)
