# The raindrop network of CCN (Quan et al., CVPR 2021) and its loss.
model = dict(type="EndToEnd", backbone=dict(type="CCN"), head=dict(type="TanhResidualHead", kernel_size=3))
losses = dict(structure=dict(type="SSIMLoss", prediction="restored", target="clean"))
