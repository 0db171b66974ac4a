# Restormer on the color image, with its authors' recipe.
_base_ = ["../_base_/restormer_recipe.py", "../_base_/fences_paper.py", "../_base_/evaluators.py"]

model = dict(channels=3)
data = dict(transforms=[dict(type="FlipAndTurn")])
