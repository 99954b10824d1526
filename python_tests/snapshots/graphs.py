"""Small generated networks, one snapshot to each unit of time."""

import numpy as np
import pandas as pd

from dgnn_fast.data import read_events
from dgnn_fast.settings import Settings
from dgnn_fast.training.snapshots.pipeline import train_snapshots

NODES, GROUPS = 48, 3


def communities(days=16, per_day=80, inside=0.95, seed=0):
    """Node n is in group n % GROUPS; `label` says whether an event stays inside a group."""
    rng, count = np.random.default_rng(seed), days * per_day
    src, step = rng.integers(NODES, size=count), rng.integers(1, NODES // GROUPS, size=count)
    stray = (rng.random(count) > inside) * rng.integers(1, GROUPS, size=count)
    dst = (src + GROUPS * step + stray) % NODES
    time = np.arange(count) / per_day
    return pd.DataFrame({"src": src, "dst": dst, "time": time, "label": (stray == 0) * 1})


def backbone(days=30, nodes=80, edges=200, churn=0.02, seed=0):
    """The same edges every day, but for a few."""
    rng = np.random.default_rng(seed)
    base, frames = rng.integers(nodes, size=(edges, 2)), []
    for day in range(days):
        kept = pd.DataFrame(base[rng.random(edges) >= churn], columns=["src", "dst"])
        frames.append(kept.assign(time=day))
    return pd.concat(frames, ignore_index=True)


def train(data, hooks=None, **options):
    events = read_events(data) if isinstance(data, pd.DataFrame) else data
    small = {"model": "dedgcn", "every": 1, "width": 16, "window": 2, "epochs": 1, "device": "cpu"}
    settings = Settings(**small | options)
    run, metrics = train_snapshots(events, settings, hooks)
    run.settings, run.metrics = settings, metrics
    return run
