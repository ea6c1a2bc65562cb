"""Training from recipes, and sampling of the problems and runs on which policies are trained."""

from uavsim.training.problems import Problems
from uavsim.training.recipe import Recipe, RecipeSource, is_recipe
from uavsim.training.runner import TrainingResult, check_recipe, train
from uavsim.training.runs import Runs
from uavsim.training.trainers import Trainer

__all__ = [
    "Problems",
    "Recipe",
    "RecipeSource",
    "Runs",
    "Trainer",
    "TrainingResult",
    "check_recipe",
    "is_recipe",
    "train",
]
