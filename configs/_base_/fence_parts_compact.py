# Freq-DP Net and LaMa's generator, narrow enough for a CPU, with one training stage each.
# The recipe is not from the papers.
_base_ = "compact.py"

segmenter = dict(
    type="Segmenter",
    guide=dict(
        type="CostVolume", width=8, blocks=1, max_disparity=2, step=0.5, volume_widths=(8, 8, 8), volume_depth=1
    ),
    backbone=dict(type="FFCUNet", widths=(8, 24, 32, 48, 64), fusion=dict(type="StructuralAttentionGate")),
    head=dict(type="MaskHead"),
)
segment = dict(
    epochs=12,
    batch_size=4,
    crop=(96, 96),
    losses=dict(mask=dict(type="BCELoss", prediction="mask_logit", target="mask")),
    schedule=dict(type="CosineDecay"),
)

# Unlike LaMa, it corrects the pixels in the hole instead of erasing them, since a defocused fence is semi-transparent.
# It has no adversarial loss, which is expensive and does not improve PSNR.
inpainter = dict(
    type="Inpainter",
    erase=False,
    backbone=dict(type="LaMaGenerator", width=16, halvings=2, blocks=5, global_share=0.5, kernel_size=3),
    head=dict(type="GainHead", kernel_size=3),
)
inpaint = dict(
    epochs=8,
    batch_size=4,
    crop=(96, 96),
    losses=dict(pixels=dict(type="PSNRLoss", prediction="restored", target="clean", floor=3e-4)),
    schedule=dict(type="CosineDecay"),
    freeze_norms=0.2,
)

train_cfg = dict(validations=4)
