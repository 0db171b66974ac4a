# MPRNet (Zamir et al., CVPR 2021) in its deraining configuration, with losses on every stage's output.
model = dict(
    type="EndToEnd",
    backbone=dict(type="MPRNet"),
    head=dict(type="ResidualHead", kernel_size=3, bias=False, padding_mode="zeros"),
)
losses = {
    f"{term}_{output}": dict(type=loss_type, prediction=output, target="clean", weight=weight)
    for output in ("restored_stage1", "restored_stage2", "restored")
    for term, loss_type, weight in (("pixels", "CharbonnierLoss", 1), ("edges", "LaplacianLoss", 0.05))
}
