# DPRRN as its paper describes it: green channel, no flips, float32.
_base_ = ["_base_/dprrn.py", "_base_/raindrops_paper.py", "_base_/evaluators.py"]

optim_wrapper = dict(optimizer=dict(type="RAdam", lr=1e-3))
train_cfg = dict(precision="exact", validations=50, layer_cache=dict(reuse=4))
