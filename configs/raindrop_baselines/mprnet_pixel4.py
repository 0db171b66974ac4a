# MPRNet with its authors' recipe.
_base_ = [
    "../_base_/networks/mprnet.py",
    "../_base_/mprnet_recipe.py",
    "../_base_/raindrops_paper.py",
    "../_base_/evaluators.py",
]

stages = dict(restore=dict(losses=_base_.losses))
data = dict(transforms=[dict(type="FlipAndTurn")])
