"""Each option of a training run, declared once. Imports nothing heavy.

The checks, the flags of `train` and the keywords of `fit` all come from the fields of `Settings`.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, NamedTuple

from dgnn_fast.errors import InputError
from dgnn_fast.registry import NETWORK_MODELS, NETWORKS

SNAPSHOT_MODELS = ("dedgcn", "gcn", "gcn-gru", "evolvegcn")
STREAM_MODELS = (*NETWORK_MODELS, "history", "edgebank")
MODELS = STREAM_MODELS + SNAPSHOT_MODELS
LABEL_TASKS = ("node", "edge")
LATE_POLICIES = ("error", "skip", "clamp")
_NEURAL = NETWORK_MODELS + SNAPSHOT_MODELS
_TRAINED = (*_NEURAL, "history")


class Rule(NamedTuple):
    """What an option takes. `convert` gives the plain type that JSON keeps."""

    flag_type: type
    wanted: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] | None = None


def _either(names: tuple[str, ...]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _one_of(*choices: str) -> Rule:
    return Rule(str, _either(choices), lambda value: value in choices)


def _whole(low: int, high: int) -> Rule:
    def accepts(value: Any) -> bool:
        return isinstance(value, Integral) and type(value) is not bool and low <= int(value) <= high

    return Rule(int, f"a whole number from {low} to {high:,}", accepts)


def _share(*ends: int) -> Rule:
    """A number between 0 and 1, or one of these ends."""
    wanted = f"in {'[' if 0 in ends else '('}0, 1{']' if 1 in ends else ')'}"
    return Rule(float, wanted, lambda x: isinstance(x, Real) and (0 < float(x) < 1 or x in ends))


def _duration(value: Any) -> str | float | None:
    """A plain number, or text for the data's clock to read; None for anything else."""
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    try:
        return float(value) if 0 <= float(value) < math.inf else None
    except (TypeError, ValueError):
        return value if isinstance(value, str) else None


_SWITCH = Rule(bool, "true or false", lambda value: value in (True, False))
_DURATION = Rule(
    str,
    "a duration such as 2h, or a number that is not negative",
    lambda value: _duration(value) is not None,
    _duration,
)
_DEVICE = Rule(
    str, "auto, cpu, cuda or cuda:N", lambda x: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(x)))
)
_MODEL = Rule(str, _either(MODELS), lambda x: x in MODELS or isinstance(x, type), lambda x: x)


def _option(default: Any, rule: Rule, text: str, models: tuple[str, ...] = MODELS) -> Any:
    return field(default=default, metadata={"rule": rule, "help": text, "models": models})


def _tuning(rule: Rule, text: str, models: tuple[str, ...] = NETWORK_MODELS) -> Any:
    metadata = {"rule": rule, "help": text, "models": models, "tuning": True}
    return field(default=None, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """The options of a training run: the keywords of `fit`, and the flags of `dgnn-fast train`.

    `None` means the model's own value. An option that has no effect on the chosen model is refused.
    A duration is text such as `"2h"`, a `timedelta`, or a number in the data's unit.

    Args:
        model: For a stream, `"dgnn-mn"`, `"tgn"`, `"apan"`, `"history"`, `"edgebank"` or your own
            `StreamModel` class. For snapshots, `"dedgcn"`, `"gcn"`, `"gcn-gru"` or `"evolvegcn"`.
        task: What is learnt: `"link"` (who meets next), `"node"` or `"edge"` labels, or `"embed"`.
        preset: `"default"`, or `"paper"` for the model as published.
        history: Whether to score with pair history too. It is on for the default model.
        protocol: How links are tested: `"default"`, `"dyglib"` or `"tgb"`.
        every: The duration of a snapshot.
        validation: The share of the data that chooses the epoch.
        test: The share that gives the metrics; may be 0.
        refit: Whether to learn from all the data after the test. It is on except for `"paper"`.
        label_delay: How soon a label is known, which may be 0. It makes earlier labels inputs.
        min_precision: Flag the rarest class by a threshold with this precision on validation.
        min_recall: The same, for a wanted recall.
        max_gap: The longest believable pause between events, in training and in live use.
        late: What live calls do with a time before the newest: `"error"`, `"skip"` or `"clamp"`.
        epochs: The most epochs of each training stage.
        seed: The random seed.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        precision: `"float32"` or `"bfloat16"`, for a network's training on a GPU.
        batch_size: Events in a batch, or windows of snapshots in a step.
        learning_rate: The optimiser's step size.
        patience: How many epochs without a gain end the training.
        width: The size of an embedding.
        dropout: The share dropped in training.
        mails: The slots in a node's mailbox.
        neighbors: How many recent neighbours a node keeps.
        hops: How far a mail travels.
        decay: What a mail is multiplied by at each hop.
        memory: Whether to keep an LSTM memory for each node.
        positions: Whether attention encodes each entry's place.
        max_pairs: How many pairs the history keeps before it forgets the one idle for longest.
        window: How many snapshots an embedding looks back over.

    Examples:
        >>> model.settings.model, model.settings.task
        ('dgnn-mn', 'link')
        >>> dgnn_fast.Settings(model="dedgcn", every="1d").snapshots
        True
    """

    model: Any = _option("dgnn-mn", _MODEL, "The last four learn from snapshots.")  # noqa: RUF009
    task: str = _option("link", _one_of("link", *LABEL_TASKS, "embed"), "What is learnt.")
    preset: str = _option(
        "default",
        _one_of("default", "paper"),
        "paper is as published.",
        ("dgnn-mn", *SNAPSHOT_MODELS),
    )
    history: bool | None = _option(
        None, _SWITCH, "Score with pair history too; on for dgnn-mn's default.", NETWORK_MODELS
    )
    protocol: str = _option(
        "default", _one_of("default", "dyglib", "tgb"), "How links are tested.", STREAM_MODELS
    )
    every: str | float | None = _option(
        None,
        _DURATION,
        "A snapshot's width: 2h, 1d, or a number in the data's unit.",
        SNAPSHOT_MODELS,
    )
    validation: float = _option(0.15, _share(), "The share that chooses the epoch.")
    test: float = _option(0.15, _share(0), "The share that gives the metrics; may be 0.")
    refit: bool | None = _option(
        None,
        _SWITCH,
        "After the test, learn from all the data; on but for --preset paper.",
        _TRAINED,
    )
    label_delay: str | float | None = _option(
        None, _DURATION, "How soon a label is known; makes earlier labels inputs. May be 0."
    )
    min_precision: float | None = _option(
        None, _share(1), "Flag the rarest class by a cut with this precision on validation."
    )
    min_recall: float | None = _option(None, _share(1), "The same, for a wanted recall.")
    max_gap: str | float | None = _option(
        None, _DURATION, "The longest believable pause between events, now and in live use."
    )
    late: str | None = _option(
        None,
        _one_of(*LATE_POLICIES),
        "In live use, for times before the newest: error, skip or clamp.",
    )
    epochs: int | None = _option(None, _whole(1, 10**6), "The most epochs of each training stage.")
    seed: int = _option(0, _whole(0, 2**32 - 1), "The random seed.")
    device: str = _option("auto", _DEVICE, "Where it runs.")
    precision: str = _option(
        "float32",
        _one_of("float32", "bfloat16"),
        "Of a network's training on a GPU.",
        NETWORK_MODELS,
    )

    batch_size: int | None = _tuning(
        _whole(1, 10**9), "Events in a batch, or windows of snapshots in a step.", _TRAINED
    )
    learning_rate: float | None = _tuning(_share(1), "The optimiser's step size.", _TRAINED)
    patience: int | None = _tuning(
        _whole(1, 10**6), "Epochs without a gain before a stop.", _NEURAL
    )
    width: int | None = _tuning(_whole(2, 4096), "The size of an embedding.", _NEURAL)
    dropout: float | None = _tuning(_share(0), "The share dropped in training.", _NEURAL)
    mails: int | None = _tuning(_whole(1, 1024), "Slots in a node's mailbox.")
    neighbors: int | None = _tuning(_whole(0, 1024), "Recent neighbours that a node keeps.")
    hops: int | None = _tuning(_whole(0, 16), "How far a mail travels.")
    decay: float | None = _tuning(_share(1), "What a mail is multiplied by at each hop.")
    memory: bool | None = _tuning(_SWITCH, "Keep an LSTM memory for each node.")
    positions: bool | None = _tuning(_SWITCH, "Encode each entry's place in attention.")
    max_pairs: int | None = _tuning(
        _whole(1, 2**30),
        "Pairs that the history keeps before it forgets the stalest.",
        STREAM_MODELS,
    )
    window: int | None = _tuning(
        _whole(1, 256),
        "Snapshots that an embedding looks back over.",
        ("dedgcn", "gcn-gru", "evolvegcn"),
    )

    def __post_init__(self) -> None:
        for item in fields(self):
            value, rule = getattr(self, item.name), item.metadata["rule"]
            if value is not None and not rule.accepts(value):
                raise InputError(f"{flag(item.name)} must be {rule.wanted}, not {value!r}")
            value = item.default if value is None else (rule.convert or rule.flag_type)(value)
            object.__setattr__(self, item.name, value)
            if (
                value != item.default
                and (item.name, value) != ("refit", False)
                and not self._acts(item.name)
            ):
                raise InputError(
                    f"{flag(item.name, value)} has no effect on --model {self.model_name}; "
                    f"leave it out, or choose --model {_either(item.metadata['models'])}"
                )
        if self.refit is None and self._acts("refit"):
            object.__setattr__(self, "refit", self.preset != "paper")
        self._check_together()

    @property
    def model_name(self) -> str:
        """The model's name, or the name of your own class."""
        return self.model if isinstance(self.model, str) else self.model.__name__

    @property
    def snapshots(self) -> bool:
        """Whether the model learns from snapshots, and not from a stream."""
        return self.model in SNAPSHOT_MODELS

    @property
    def network(self) -> str | type | None:
        """The registry's key for the stream's network, or the user's own class."""
        key = self.model if self.preset == "default" else f"{self.model}/{self.preset}"
        return key if key in NETWORKS or isinstance(key, type) else None

    @property
    def has_network(self) -> bool:
        """Whether any part of the model can run on a GPU."""
        return self.snapshots or self.network is not None

    @property
    def with_history(self) -> bool:
        """Whether the model uses pair history."""
        by_default = self.network == "dgnn-mn" or self.model in ("history", "edgebank")
        return by_default if self.history is None else self.history

    def as_dict(self) -> dict[str, Any]:
        """JSON values. A user's class is there by its name alone."""
        return {**vars(self), "model": self.model_name}

    def applicable(self) -> dict[str, Any]:
        """The settings that act on this model."""
        return {name: value for name, value in self.as_dict().items() if self._acts(name)}

    def _acts(self, name: str) -> bool:
        models = self.__dataclass_fields__[name].metadata["models"]
        if isinstance(self.model, type):
            return set(models) >= set(NETWORK_MODELS) and name != "preset"
        return self.model in models

    def _check_together(self) -> None:
        conflicts = {
            "--validation and --test must add up to less than 1": self.validation + self.test >= 1,
            **{
                f"{flag(name)} is for --task node and --task edge": (
                    getattr(self, name) is not None and self.task not in LABEL_TASKS
                )
                for name in ("label_delay", "min_precision", "min_recall")
            },
            "one cut cannot promise both; give --min-precision or --min-recall": (
                self.min_precision is not None and self.min_recall is not None
            ),
            "--max-pairs has no effect without pair history; add --history": (
                self.max_pairs is not None and not self.with_history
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


def flag(name: str, value: Any = None) -> str:
    return ("--no-" if value is False else "--") + name.replace("_", "-")
