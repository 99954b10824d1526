"""Seeded streams for the demo, tests and benchmarks. `to_frame()` gives one as a table."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from dgnn_fast.data.events import Events
from dgnn_fast.data.read import read_events

_START = 1_700_000_000


def demo_stream(events: int = 6000, nodes: int = 200, seed: int = 0) -> Events:
    """Messages among people in teams, who reply, return to old partners, and meet new ones."""
    rng = np.random.default_rng(seed)
    teams = max(1, nodes // 20)
    senders = rng.choice(nodes, events, p=_activity(rng, nodes))
    partners: list[list[int]] = [[] for _ in range(nodes)]
    pairs: list[tuple[int, int]] = []
    for src, choice in zip(senders.tolist(), rng.random(events), strict=True):
        if pairs and choice < 0.3:
            dst, src = pairs[-min(len(pairs), int(rng.geometric(0.2)))]
        elif partners[src] and choice < 0.75:
            dst = partners[src][-min(len(partners[src]), int(rng.geometric(0.3)))]
        else:
            step = teams if choice < 0.95 else 1
            dst = (src + step * int(rng.integers(1, max(2, nodes // step)))) % nodes
        partners[src].append(dst)
        partners[dst].append(src)
        pairs.append((src, dst))
    people = np.array([f"user{node:03d}" for node in range(nodes)], dtype=object)[np.array(pairs)]
    time = _START + np.cumsum(1 + rng.exponential(300, events).astype(np.int64))
    return _events("the demo stream", {"src": people[:, 0], "dst": people[:, 1], "time": time})


def feature_stream(
    events: int = 10_000, nodes: int = 200, seed: int = 0, topics: int = 4
) -> Events:
    """A stream that counting pairs cannot predict.

    Half of the nodes send. The others belong to `topics` groups. An event's features are a noisy
    one-hot of the group that its sender will turn to next.
    """
    rng = np.random.default_rng(seed)
    senders = nodes // 2
    src, announced = rng.integers(senders, size=events), rng.integers(topics, size=events)
    intent, topic = rng.integers(topics, size=senders), np.empty(events, np.int64)
    for row, sender in enumerate(src):
        topic[row], intent[sender] = intent[sender], announced[row]
    dst = senders + topic + topics * rng.integers((nodes - senders) // topics, size=events)
    features = np.eye(topics)[announced] + rng.normal(0, 0.1, (events, topics))
    columns = {"src": src, "dst": dst, "time": _START + 60 * np.arange(events)}
    return _events("the feature stream", columns | _named(features))


def large_stream(
    events: int = 1_000_000,
    nodes: int = 100_000,
    seed: int = 0,
    features: int = 0,
    hub_share: float = 0.0,
    tie: int = 1,
) -> Events:
    """A stream of any size, made without a Python loop.

    Most events go to one of the sender's few usual partners. Node 0 receives `hub_share` of all
    events, `tie` events share each time, and `features` are noise.
    """
    rng = np.random.default_rng(seed)
    src = (nodes * rng.random(events) ** 2).astype(np.int64)
    dst = (src * 7919 + rng.geometric(0.4, events) * 104_729) % nodes
    stray = np.flatnonzero(rng.random(events, np.float32) < 0.2)
    dst[stray] = rng.integers(nodes, size=len(stray))
    dst[rng.random(events, np.float32) < hub_share] = 0
    columns = {"src": src, "dst": dst, "time": _START + np.arange(events) // tie}
    noise = rng.standard_normal((features, events), np.float32).T
    return _events("the large stream", columns | _named(noise))


def _activity(rng: np.random.Generator, nodes: int) -> np.ndarray:
    shares = rng.lognormal(0, 1, nodes)
    return shares / shares.sum()


def _named(features: np.ndarray) -> dict[str, np.ndarray]:
    return {f"feature_{place}": column for place, column in enumerate(features.T)}


def _events(name: str, columns: dict[str, Any]) -> Events:
    events = read_events(columns)
    return replace(events, summary=events.summary.replace("the table", name))
