"""One pass of a network over the training events."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch.nn.functional import softplus

from dgnn_fast import ops
from dgnn_fast.data.batches import batch_ends
from dgnn_fast.data.stream import Stream
from dgnn_fast.models.base import StreamModel
from dgnn_fast.runtime.device import to_device
from dgnn_fast.training.optimizer import FlatAdam
from dgnn_fast.training.stream.step import GraphedSteps, Rows, Span, Steps

# A batch longer than this many batch sizes is learnt in pieces.
LARGE_TIE = 8
# Events reach the device in chunks of about this many values, so memory does not follow the stream.
CHUNK_VALUES = 1 << 25
CHUNK_SPANS = 2048


def plan_spans(ends: list[int], batch_size: int) -> Iterator[Span]:
    """The last batch is not observed: it stays pending, as it may run on into validation."""
    for start, stop in pairwise([0, *ends]):
        observe = stop != ends[-1]
        if stop - start <= LARGE_TIE * batch_size:
            yield Span(start, stop, True, observe)
            continue
        cuts = np.linspace(start, stop, (stop - start) // batch_size + 1).astype(int).tolist()
        yield from (Span(first, last, True, False) for first, last in pairwise(cuts))
        if observe:
            yield Span(start, stop, False, True)


def _chunks(spans: Iterator[Span], max_rows: int) -> Iterator[list[Span]]:
    chunk: list[Span] = []
    for span in spans:
        if chunk and (span.stop - chunk[0].start > max_rows or len(chunk) == CHUNK_SPANS):
            yield chunk
            chunk = []
        chunk.append(span)
    yield chunk


class Epochs:
    """Trains a network, whose last node must be one that the stream never names."""

    def __init__(
        self,
        network: StreamModel,
        optimizer: FlatAdam,
        stream: Stream,
        batch_size: int,
        precision: str = "float32",
        shared: bool = False,
    ) -> None:
        self.network, self.stream = network, stream
        self.ends = ends = sorted({*batch_ends(stream.time, batch_size), len(stream)})
        self.unobserved = stream[ends[-2] if len(ends) > 1 else 0 :]
        max_rows = max(CHUNK_VALUES // (stream.features.shape[1] + 16), LARGE_TIE * batch_size)
        self.max_rows = min(max_rows, len(stream))
        self._chunks = list(_chunks(plan_spans(ends, batch_size), self.max_rows))
        self._features: tuple[slice, torch.Tensor] | None = None
        self.steps = Steps(network, optimizer, precision, shared)
        if self.steps.device.type == "cuda" and network.capturable and not shared:
            self.steps = GraphedSteps(
                network, optimizer, precision, batch_size, self.max_rows, stream.features.shape[1]
            )

    def run(
        self,
        negatives: np.ndarray,
        offsets: np.ndarray | None = None,
        report: Callable[[int], None] = lambda done: None,
    ) -> float:
        """Train from an empty state, and give the mean loss. `offsets` [n, 2] add to the logits."""
        with torch.no_grad():
            self.network.train().reset()
        loss = 0.0
        for spans in self._chunks:
            first, last = min(span.start for span in spans), spans[-1].stop
            chunk = self._load(slice(first, last), negatives, offsets)
            spans = [Span(start - first, stop - first, *rest) for start, stop, *rest in spans]
            logits = self.steps.run(chunk, spans)
            loss += float(softplus(-logits[:, 0]).sum() + softplus(logits[:, 1]).sum())
            ops.check_indices(self.steps.device)
            report(last)
        return loss / (2 * len(self.stream))

    def _load(self, rows: slice, negatives: np.ndarray, offsets: np.ndarray | None) -> Rows:
        events, weights = self.stream[rows], self.steps.optimizer.weights
        tensor = partial(to_device, device=weights.device)
        if self._features is None or self._features[0] != rows:  # a lone chunk stays resident
            self._features = rows, tensor(events.features).to(weights.dtype)
        return Rows(
            tensor(events.src),
            tensor(np.column_stack((events.dst, negatives[rows]))),
            tensor(events.time),
            self._features[1],
            weights.new_zeros(len(events), 2) if offsets is None else tensor(offsets[rows]),
        )
