# AttGAN. Its authors released no training code, so the optimizers follow the commonly used third-party code.
# The crop size is the input size of the authors' discriminator.
_base_ = ["../_base_/networks/attgan.py", "../_base_/raindrops_paper.py", "../_base_/evaluators.py"]

stages = dict(
    restore=dict(steps=100_000, batch_size=1, crop=(224, 224), losses=_base_.losses, adversary=_base_.adversary)
)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=2e-4, momentum=0.9))
train_cfg = dict(precision="exact", validations=50, layer_cache=dict(reuse=4))
