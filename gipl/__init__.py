"""Adapt an object detector to a new domain from a few boxes.

    run = gipl.train("dataset=coco", "dataset.root=DIR", "shots=5")
    found = gipl.load(run.folder).predict("photo.jpg")

Each name is imported when it is first used, so `import gipl` is quick and changes nothing in the process.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gipl.api.class_names import from_classes
    from gipl.api.model import Detections, Model, load
    from gipl.api.training import Metrics, Run, train
    from gipl.data.records import Box, Image, Images
    from gipl.detectors.base import Detector
    from gipl.errors import UserError
    from gipl.generate.base import GeneratedImage, Generator
    from gipl.inference.views import Predictor
    from gipl.nn.tensors import Candidates, Example
    from gipl.pseudo.base import Labeller, Round

__version__ = "0.1.0"
__all__ = [
    "Box",
    "Candidates",
    "Detections",
    "Detector",
    "Example",
    "GeneratedImage",
    "Generator",
    "Image",
    "Images",
    "Labeller",
    "Metrics",
    "Model",
    "Predictor",
    "Round",
    "Run",
    "UserError",
    "from_classes",
    "load",
    "train",
]
_MODULES = {
    "api.class_names": ("from_classes",),
    "api.model": ("Detections", "Model", "load"),
    "api.training": ("Metrics", "Run", "train"),
    "data.records": ("Box", "Image", "Images"),
    "detectors.base": ("Detector",),
    "errors": ("UserError",),
    "generate.base": ("GeneratedImage", "Generator"),
    "nn.tensors": ("Candidates", "Example"),
    "pseudo.base": ("Labeller", "Round"),
    "inference.views": ("Predictor",),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"gipl.{module}"), name)
        raise AttributeError(f"module 'gipl' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
