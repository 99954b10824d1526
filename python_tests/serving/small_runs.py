"""Tiny trained models, made once, and the events that follow their training data."""

import copy
from contextlib import nullcontext
from functools import cache

import numpy as np
import pandas as pd

import dgnn_fast
from python_tests.fixtures.make_runs import every_part_kept

TRAINING_EVENTS = 500
NETWORK = {"width": 8, "mails": 3, "neighbors": 3, "batch_size": 16, "epochs": 1}
SNAPSHOTS = {"model": "dedgcn", "every": 25, "width": 8, "window": 2, "epochs": 1}
KINDS = {
    "default": NETWORK,
    "paper": {**NETWORK, "preset": "paper", "learning_rate": 0.03, "epochs": 4},
    "corrected": {**NETWORK, "preset": "paper", "history": True, "learning_rate": 0.03},
    "corrected, refit": {
        **NETWORK,
        "preset": "paper",
        "history": True,
        "learning_rate": 0.03,
        "refit": True,
    },
    "tgn": {**NETWORK, "model": "tgn", "mails": None},
    "history": {"model": "history", "epochs": 1},
    "edgebank": {"model": "edgebank"},
    "edge labels": {**NETWORK, "task": "edge", "label_delay": 3},
    "snapshots": SNAPSHOTS,
    "snapshot labels": {**SNAPSHOTS, "task": "edge", "label_delay": 0},
}


def messages(count=560, seed=0):
    """Text ids, ties, a number, a category and a label; new people join after the training part."""
    rng = np.random.default_rng(seed)
    src = rng.integers(0, 24, count)
    dst = (src + rng.choice([1, 2, 7], count)) % 24
    newcomers = (np.arange(count) > TRAINING_EVENTS + 5) & (rng.random(count) < 0.15)
    src[newcomers] = rng.integers(24, 28, newcomers.sum())
    steps = rng.random(count) < 0.55
    steps[TRAINING_EVENTS : TRAINING_EVENTS + 1] = False  # A tie spans the end of training.
    amount = rng.lognormal(size=count).round(2)
    return pd.DataFrame(
        {
            "src": [f"u{node}" for node in src],
            "dst": [f"u{node}" for node in dst],
            "time": 1_700_000_000 + steps.cumsum(),
            "amount": amount,
            "channel": rng.choice(["mail", "chat"], count),
            "label": np.where(amount > 1.5, "spam", "fine"),
        }
    )


PAST, FUTURE = messages()[:TRAINING_EVENTS], messages()[TRAINING_EVENTS:]


@cache
def _trained(kind):
    with every_part_kept() if kind.startswith("corrected") else nullcontext():
        return dgnn_fast.fit(PAST, features="amount,channel", device="cpu", **KINDS[kind])


def trained(kind):
    return copy.deepcopy(_trained(kind))


def observe(model, rows, **options):
    if model.settings.label_delay is not None:
        options["labels"] = rows.label
    return model.observe(rows.src, rows.dst, rows.time, rows[["amount", "channel"]], **options)


def answers(model, time=None):
    """Everything that the model says at a time about some pairs, as one vector."""
    rows, time = FUTURE[::4], model.now if time is None else time
    parts = [model.score(rows.src, rows.dst, time)]
    if model.settings.task == "edge":
        parts.append(model.classify(rows.src, rows.dst, time, rows[["amount", "channel"]]).ravel())
    return np.concatenate(parts)


def state_of(model):
    """`answers`, and what else a call could have changed."""
    facts = [answers(model), [model.last_time, len(model.nodes), *model.counts.values()]]
    if model.settings.model not in ("history", "edgebank"):
        facts.append(model.embed().ravel())
    return np.concatenate(facts)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5)
