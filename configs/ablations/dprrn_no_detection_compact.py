# The ablation without raindrop detection, sized for a CPU.
_base_ = "../dprrn_compact.py"

model = dict(detector=None)
stages = dict(detect=None, remove=dict(epochs=15, losses=dict(mask_left=None, mask_right=None)))
