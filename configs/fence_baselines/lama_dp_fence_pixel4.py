# LaMa on the color image and both views, without a mask.
_base_ = "lama_rgb_fence_pixel4.py"

model = dict(reads=("image", "left", "right"))
