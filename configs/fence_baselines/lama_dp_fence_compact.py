# LaMa on the color image and both views, without a mask, sized for a CPU.
_base_ = "lama_rgb_fence_compact.py"

model = dict(reads=("image", "left", "right"))
