"""A program that compares a GPU with the CPU: `python -m dgnn_fast.runtime.trial cuda:0`.

Nothing in the package imports it, and it trains through `fit` as any user would.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import dgnn_fast
from dgnn_fast import ops
from dgnn_fast.registry import network_class
from dgnn_fast.runtime.device import seeded

NODES, EVENTS, BATCH = 30, 400, 32
_SMALL = {"width": 16, "epochs": 1, "dropout": 0.0, "learning_rate": 0.003}
# DGNN-MN and TGN get about ten steps each, most of them replays of a graph.
TRAININGS: dict[str, dict[str, Any]] = {
    "the default network": {"history": False, "width": 16, "batch_size": BATCH, "epochs": 1},
    "DGNN-MN": {"model": "dgnn-mn", "preset": "paper", "batch_size": BATCH, **_SMALL},
    "TGN": {"model": "tgn", "batch_size": BATCH, **_SMALL},
    "DEDGCN": {"model": "dedgcn", "every": 40, "window": 2, **_SMALL},
}

# What each result is called, and its values.
Results = Iterator[tuple[str, Any]]


def _events() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    src = rng.zipf(1.5, EVENTS) % NODES
    dst = (src + rng.integers(1, 4, EVENTS)) % NODES
    time, size = np.arange(float(EVENTS)), rng.random(EVENTS, np.float32)
    return {"src": src, "dst": dst, "time": time, "size": size}


def _groupings(device: str) -> Results:
    """Each way to group rows: in a block, there with wide keys, and over the whole device."""
    rng = np.random.default_rng(0)
    for rows, segments in ((500, 50), (3000, 1 << 21), (20_000, 300)):
        index = torch.tensor(rng.zipf(1.3, rows) % segments, device=device)
        values = torch.tensor(rng.standard_normal((rows, 3), np.float32), device=device)
        yield f"the means of {rows} rows", ops.segment_mean(values, index, segments)[index].cpu()


def _gradients(device: str) -> Results:
    """Each layer's own, as a few steps of training would hide a wrong one among the others."""
    src, dst, time, size = (torch.tensor(column, device=device) for column in _events().values())
    for key in ("dgnn-mn/paper", "tgn"):
        with seeded():
            network = network_class(key)(NODES, 1, width=16, dropout=0.0).to(device)
        for start in range(0, EVENTS, 100):
            rows = slice(start, start + 100)
            network.observe(src[rows], dst[rows], time[rows], size[rows, None])
        logits, _ = network(src, torch.stack((dst, dst.flip(0)), 1), time + EVENTS)
        logits.square().sum().backward()
        for name, parameter in network.named_parameters():
            yield f"the gradient of {key}'s {name}", parameter.grad.cpu()


def _trainings(device: str) -> Results:
    for name, options in TRAININGS.items():
        model = dgnn_fast.fit(_events(), features="size", device=device, **options)
        yield f"{name}'s embeddings after training", model.embed()


def check(device: str) -> None:
    """Raise unless the device gives the CPU's results, and reports a bad index."""
    # A ReLU may switch at the last bit, and Adam magnifies the rounding of small gradients.
    for part, tolerance in ((_groupings, 1e-4), (_gradients, 0.02), (_trainings, 0.02)):
        for (name, wanted), (_, got) in zip(part("cpu"), part(device), strict=True):
            ops.check_indices(device)
            wanted, got = np.asarray(wanted), np.asarray(got)
            gap = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
            if not gap <= tolerance:
                raise RuntimeError(f"{name}: off by {gap:.2%}")
    try:
        ops.segment_mean(torch.ones(1, 1, device=device), torch.tensor([2], device=device), 1)
        ops.check_indices(device)
    except IndexError:
        return
    raise RuntimeError("a bad index went unreported")


if __name__ == "__main__":
    torch.set_num_threads(1)
    try:
        check(sys.argv[1])
    except Exception as error:
        print(str(error) or type(error).__name__, flush=True)
        raise
