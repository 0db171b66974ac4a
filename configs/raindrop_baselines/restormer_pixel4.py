# Restormer on the mean of the views, with its authors' recipe.
_base_ = ["../_base_/restormer_recipe.py", "../_base_/raindrops_paper.py", "../_base_/evaluators.py"]

data = dict(transforms=[dict(type="FlipAndTurn")])
