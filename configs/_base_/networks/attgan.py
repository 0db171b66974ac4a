# AttGAN (Qian et al., CVPR 2018), its losses and its discriminator.
model = dict(
    type="EndToEnd",
    backbone=dict(type="AttentiveGenerator"),
    head=dict(type="LinearHead", kernel_size=3, padding_mode="zeros"),
)
losses = dict(
    adversarial=dict(type="MinimaxLoss", weight=0.01),
    **{
        f"attention_{step}": dict(type="AttentionLoss", prediction=f"attention_{step}", weight=0.8 ** (4 - step))
        for step in (1, 2, 3, 4)
    },
    quarter=dict(type="MSELoss", prediction="restored_quarter", target="clean", weight=0.6),
    half=dict(type="MSELoss", prediction="restored_half", target="clean", weight=0.8),
    pixels=dict(type="MSELoss", prediction="restored", target="clean"),
    perceptual=dict(type="EarlyVGGLoss", prediction="restored", target="clean"),
)
adversary = dict(
    discriminator=dict(type="AttentiveDiscriminator", in_channels=1),
    losses=dict(discriminator=dict(type="DiscriminatorLoss"), map=dict(type="AttentionMapLoss", weight=0.05)),
    optim_wrapper=dict(optimizer=dict(type="Adam", lr=2e-4)),
)
