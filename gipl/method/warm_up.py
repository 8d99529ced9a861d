"""The warm-up: a short, gentle fine-tune whose loss ignores the predictions that may be unlabelled objects."""

from typing import ClassVar

from gipl.config.method import WarmupConfig
from gipl.method.recipes import Recipes
from gipl.method.stage import Setup, Stage


class WarmUp(Stage):
    name: ClassVar = "warmup"
    title: ClassVar = "Warming up"


def warm_up(setup: Setup, recipes: Recipes, images: int, settings: WarmupConfig) -> WarmUp:
    recipe = recipes.full(setup, images)
    # A lone box may be untypical of its class, and must not undo what the detector knows from the class's name.
    trust = images / (images + settings.prior_images)
    learning_rates = {
        group: trust * rate * (1 if group == "classes" else settings.lr_scale)
        for group, rate in recipe.learning_rates.items()
    }
    steps = min(settings.max_steps, settings.steps_per_image * images, recipe.steps)
    changes = {"steps": steps, "learning_rates": learning_rates, "ignore_top": settings.ignore_top}
    return WarmUp(parent=None, setup=setup, recipe=recipe.model_copy(update=changes))
