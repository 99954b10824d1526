"""Fast learning on graphs that change over time."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

# Lets a checkout that shadows the installed package find the installed binaries.
__path__ = extend_path(__path__, __name__)
__version__ = "0.2.0"

if TYPE_CHECKING:
    from dgnn_fast.data import Events as Events
    from dgnn_fast.data import read_events as read_events
    from dgnn_fast.detection.detector import Detector as Detector
    from dgnn_fast.errors import InputError as InputError
    from dgnn_fast.evaluation import Evaluator as Evaluator
    from dgnn_fast.evaluation import evaluate as evaluate
    from dgnn_fast.models.base import StreamModel as StreamModel
    from dgnn_fast.serving.load import load as load
    from dgnn_fast.serving.model import Model as Model
    from dgnn_fast.settings import Settings as Settings
    from dgnn_fast.training.fit import fit as fit

# Each is imported at its first use, so that importing the package does not import torch.
_HOMES = {
    "Detector": "detection.detector",
    "Evaluator": "evaluation",
    "Events": "data",
    "InputError": "errors",
    "Model": "serving.model",
    "Settings": "settings",
    "StreamModel": "models.base",
    "evaluate": "evaluation",
    "fit": "training.fit",
    "load": "serving.load",
    "read_events": "data",
}
_SUBPACKAGES = ("data", "evaluation", "models", "nn", "ops", "pyg", "testing")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_SUBPACKAGES})
