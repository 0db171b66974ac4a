# MPRNet's training recipe, which DGUNet also uses.
stages = dict(
    restore=dict(
        epochs=250, batch_size=16, crop=(256, 256), schedule=dict(type="CosineDecay", floor=1e-6 / 2e-4, warmup=3 / 250)
    )
)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=2e-4))
train_cfg = dict(precision="exact", validations=50, layer_cache=dict(reuse=4))
