# NAFNet (Chen et al., ECCV 2022) and its loss.
model = dict(
    type="EndToEnd", backbone=dict(type="NAFNet"), head=dict(type="ResidualHead", kernel_size=3, padding_mode="zeros")
)
losses = dict(pixels=dict(type="PSNRLoss", prediction="restored", target="clean"))
