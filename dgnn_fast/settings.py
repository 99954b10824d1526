"""What a user may choose for a training run, checked in one place. Imports nothing heavy."""

import math
import re
from dataclasses import dataclass, fields
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

from dgnn_fast.errors import InputError

STREAM_MODELS = ("dgnn-mn", "history", "edgebank")
SNAPSHOT_MODELS = ("dedgcn", "gcn", "gcn-gru", "evolvegcn")
LABEL_TASKS = ("node", "edge")

CHOICES = {
    "model": STREAM_MODELS + SNAPSHOT_MODELS,
    "task": ("link", *LABEL_TASKS, "embed"),
    "preset": ("default", "paper"),
    "protocol": ("default", "dyglib", "tgb"),
    "precision": ("float32", "bfloat16"),
}
WHOLE_RANGES = {
    "epochs": (1, 10**6),
    "batch_size": (1, 10**9),
    "patience": (1, 10**6),
    "width": (2, 4096),
    "seed": (0, 2**32 - 1),
    "mails": (1, 1024),
    "neighbors": (0, 1024),
    "hops": (0, 16),
    "max_pairs": (1, 2**30),
    "window": (1, 256),
}
# Each with the brackets that say whether its ends are allowed.
REAL_RANGES = {
    "validation": (0, 1, "()"),
    "test": (0, 1, "[)"),
    "learning_rate": (0, 1, "(]"),
    "dropout": (0, 1, "[)"),
    "decay": (0, 1, "(]"),
}
DURATIONS = ("label_delay", "max_gap", "every")

_NEURAL = ("dgnn-mn", *SNAPSHOT_MODELS)
# An option that is not listed acts on every model.
APPLIES_TO = {
    "preset": _NEURAL,
    "protocol": STREAM_MODELS,
    "batch_size": (*_NEURAL, "history"),
    "learning_rate": (*_NEURAL, "history"),
    "patience": _NEURAL,
    "width": _NEURAL,
    "dropout": _NEURAL,
    "precision": ("dgnn-mn",),
    "refit": (*_NEURAL, "history"),
    **dict.fromkeys(("mails", "neighbors", "hops", "decay", "memory", "positions"), ("dgnn-mn",)),
    "max_pairs": STREAM_MODELS,
    "every": SNAPSHOT_MODELS,
    "window": ("dedgcn", "gcn-gru", "evolvegcn"),
}


@dataclass(frozen=True)
class Settings:
    """The keywords of `fit` and the options of `train`. `None` means the preset's value."""

    model: str = "dgnn-mn"
    task: str = "link"
    preset: str = "default"
    protocol: str = "default"
    validation: float = 0.15
    test: float = 0.15
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int | None = None
    width: int | None = None
    dropout: float | None = None
    seed: int = 0
    device: str = "auto"
    precision: str = "float32"
    refit: bool = False
    label_delay: str | float | None = None
    max_gap: str | float | None = None

    # Streams.
    mails: int | None = None
    neighbors: int | None = None
    hops: int | None = None
    decay: float | None = None
    memory: bool = True
    positions: bool = True
    max_pairs: int | None = None

    # Snapshots.
    every: str | float | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            value = item.default if value is None else _checked(item.name, value)
            object.__setattr__(self, item.name, value)
        self._check_together()

    @property
    def snapshots(self) -> bool:
        return self.model in SNAPSHOT_MODELS

    def applicable(self) -> dict[str, Any]:
        """The settings that act on this model."""
        return {
            k: v for k, v in vars(self).items() if self.model in APPLIES_TO.get(k, CHOICES["model"])
        }

    def _check_together(self) -> None:
        for name, models in APPLIES_TO.items():
            if self.model not in models and getattr(self, name) != getattr(Settings, name):
                raise InputError(
                    f"{_flag(name)} has no effect on --model {self.model}; "
                    f"leave it out, or choose --model {_either(models)}"
                )
        conflicts = {
            "--validation and --test must add up to less than 1": self.validation + self.test >= 1,
            "--width must be even, for the two attention heads": (
                self.model == "dgnn-mn" and (self.width or 0) % 2 == 1
            ),
            "--label-delay is for --task node and --task edge": (
                self.label_delay is not None and self.task not in LABEL_TASKS
            ),
            "--max-pairs has no effect on --preset paper, which keeps no pair history": (
                self.max_pairs is not None and self.preset == "paper"
            ),
            "--decay has no effect when no mail travels (--hops 0 or --neighbors 0)": (
                self.decay is not None and 0 in (self.hops, self.neighbors)
            ),
            "--model edgebank predicts links only; leave out --model or --task": (
                self.model == "edgebank" and self.task != "link"
            ),
            "--model history has no embeddings; leave out --model or --task": (
                self.model == "history" and self.task == "embed"
            ),
        }
        for message, found in conflicts.items():
            if found:
                raise InputError(message)


def _checked(name: str, value: Any) -> Any:
    """`value` in the plain type that JSON keeps."""

    def refuse(wanted: str) -> InputError:
        return InputError(f"{_flag(name)} must be {wanted}, not {value!r}")

    if name in CHOICES:
        if value not in CHOICES[name]:
            raise refuse(_either(CHOICES[name]))
        return value
    if name in WHOLE_RANGES:
        low, high = WHOLE_RANGES[name]
        if (
            isinstance(value, bool)
            or not isinstance(value, Integral)
            or not low <= int(value) <= high
        ):
            raise refuse(f"a whole number from {low} to {high:,}")
        return int(value)
    if name in REAL_RANGES:
        low, high, ends = REAL_RANGES[name]
        number = float(value) if isinstance(value, Real) else math.nan
        if not (
            low < number < high
            or (number, ends[0]) == (low, "[")
            or (number, ends[1]) == (high, "]")
        ):
            raise refuse(f"in {ends[0]}{low}, {high}{ends[1]}")
        return number
    if name in DURATIONS:
        return _duration(value, refuse("a duration such as 2h, or a number that is not negative"))
    if name == "device":
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(value)):
            raise refuse("auto, cpu, cuda or cuda:N")
        return str(value)
    if value not in (True, False):
        raise refuse("true or false")
    return bool(value)


def _duration(value: Any, refusal: InputError) -> str | float:
    """A plain number, or text for the data's clock to read."""
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    try:
        number = float(value)
    except (TypeError, ValueError):
        if isinstance(value, str):
            return value
        raise refusal from None
    if not 0 <= number < math.inf:
        raise refusal
    return number


def _flag(name: str) -> str:
    return ("--no-" if name in ("memory", "positions") else "--") + name.replace("_", "-")


def _either(names: tuple[str, ...]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
