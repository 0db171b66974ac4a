# DGUNet (Mou, Wang and Zhang, CVPR 2022) in its deraining configuration, with losses on every stage's output.
model = dict(
    type="EndToEnd",
    backbone=dict(type="DGUNet"),
    head=dict(type="ResidualHead", kernel_size=3, bias=False, padding_mode="zeros"),
)
losses = {
    f"{term}_{output}": dict(type=loss_type, prediction=output, target="clean", weight=weight)
    for output in (*(f"restored_stage{number}" for number in range(1, 7)), "restored")
    for term, loss_type, weight in (("pixels", "CharbonnierLoss", 1), ("edges", "LaplacianLoss", 0.05))
}
