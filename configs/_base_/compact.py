# The optimizer, the EMA and the layer cache that the compact models share.
optim_wrapper = dict(optimizer=dict(type="ConvMuon", lr=2e-3, kernel_decay=0.05))
train_cfg = dict(precision="fast", ema=0.995, layer_cache=dict(reuse=16, depth=12, margin=16))
