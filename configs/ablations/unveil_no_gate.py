# Unveil without the gate, so that the correction applies to every pixel.
_base_ = "../unveil.py"

model = dict(gate=False, presence=None)
