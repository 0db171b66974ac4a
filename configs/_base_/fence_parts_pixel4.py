# The two networks of Freq-DP Net (Swami, Velusamy and Seelamantula, ICASSP 2026), with one training stage each.
# The paper specifies neither widths nor a recipe; docs/differences.md lists the choices made here.
segmenter = dict(
    type="Segmenter",
    guide=dict(type="CostVolume", width=32, blocks=3, max_disparity=4, step=0.25, volume_widths=(8, 16, 32)),
    backbone=dict(
        type="FFCUNet",
        widths=(32, 64, 128, 256, 720),
        global_share=0.5,
        blocks=2,
        fusion=dict(type="StructuralAttentionGate"),
    ),
    head=dict(type="MaskHead"),
)
segment = dict(
    epochs=100,
    batch_size=8,
    crop=(512, 512),
    losses=dict(mask=dict(type="BCELoss", prediction="mask_logit", target="mask")),
    schedule=dict(type="CosineDecay"),
)

# big-lama with LaMa's losses, except that the L1 loss also applies inside the hole.
inpainter = dict(type="Inpainter", backbone=dict(type="LaMaGenerator"), head=dict(type="PictureHead", kernel_size=7))
inpaint = dict(
    epochs=100,
    batch_size=8,
    crop=(512, 512),
    losses=dict(
        pixels=dict(type="L1Loss", prediction="generated", target="clean", weight=10),
        adversarial=dict(type="GeneratorLoss", weight=10),
        matching=dict(type="FeatureMatchingLoss", weight=100),
        perceptual=dict(type="PerceptualLoss", prediction="generated", target="clean", weight=30),
    ),
    adversary=dict(
        prediction="generated",
        discriminator=dict(type="PatchDiscriminator"),
        losses=dict(discriminator=dict(type="DiscriminatorLoss"), r1=dict(type="R1Penalty", weight=0.001)),
        optim_wrapper=dict(optimizer=dict(type="Adam", lr=1e-4), clip_grad=dict(max_norm=1)),
    ),
)

optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3), clip_grad=dict(max_norm=1))
train_cfg = dict(precision="exact", validations=50, layer_cache=dict(reuse=8))
