"""One training step of a network, run as it is or padded and replayed as a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from dgnn_fast.errors import InputError
from dgnn_fast.models.base import Batch, StreamModel
from dgnn_fast.ops._library import checked_step
from dgnn_fast.ops.segment import padded_batch
from dgnn_fast.predictors.stream.network import NetworkScorer, logits_and_reuse
from dgnn_fast.runtime import ranks
from dgnn_fast.runtime.capture import Graphs
from dgnn_fast.training.optimizer import FlatAdam


class Rows(NamedTuple):
    """A row for each event. `candidates` and `offsets` are [its destination, its negative]."""

    src: Tensor
    candidates: Tensor
    time: Tensor
    features: Tensor
    offsets: Tensor

    def rows(self, start: int, stop: int) -> Rows:
        return Rows(*(column[start:stop] for column in self))


class Span(NamedTuple):
    """What to do with some rows. A very large tie is learnt in pieces, and observed whole."""

    start: int
    stop: int
    learn: bool
    observe: bool


class Steps:
    """Runs spans one after another, on any device."""

    def __init__(
        self,
        network: StreamModel,
        optimizer: FlatAdam,
        precision: str = "float32",
        shared: bool = False,
    ) -> None:
        self.network, self.optimizer = network, optimizer
        self.device = optimizer.weights.device
        self._truth = optimizer.weights.new_tensor([1, 0])
        self._forward: Callable = network.forward
        self._shared = shared
        if precision == "bfloat16":
            autocast = torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
            self._forward = autocast(self._forward)

    def run(self, chunk: Rows, spans: list[Span]) -> Tensor:
        """Gives the logits [rows, 2] that each event had when it was learnt."""
        logits = []
        for start, stop, learn, observe in spans:
            batch = chunk.rows(start, stop)
            if learn:
                dst = batch.candidates[:, 0].contiguous()
                logits.append(self.step(batch, dst, 0.5 / (stop - start), observe))
            else:
                self.observe(batch)
        return torch.cat(logits) if logits else chunk.offsets[:0]

    def step(self, batch: Rows, dst: Tensor, weight: float | Tensor, observe: bool) -> Tensor:
        """Score, differentiate, take in the events, and step. `weight` scales a row's loss."""
        src, candidates, time, features, offsets = batch
        events = Batch(src, dst, time, features)
        unobserved = [events] if self.network.fresh else []
        output, reuse = logits_and_reuse(self._forward(src, candidates, time, *unobserved))
        if output.shape != candidates.shape:
            wanted, got = list(candidates.shape), list(output.shape)
            raise InputError(f"forward must give a logit for each candidate, {wanted}, not {got}")
        logits = output.detach() + offsets
        # The gradient of binary cross-entropy, which is all that a step needs of it.
        gradients = self.optimizer.differentiate(
            output, logits.sigmoid().sub_(self._truth).mul_(weight)
        )
        summed = ranks.all_reduce_async(gradients) if self._shared else lambda: gradients
        if observe:
            with torch.no_grad():
                self.network.observe(*events, *([] if reuse is None else [reuse]))
        self.optimizer.apply_gradients(summed())
        return logits

    @torch.no_grad()
    def observe(self, batch: Rows) -> None:
        self.network.observe(batch.src, batch.candidates[:, 0], batch.time, batch.features)


class PaddedSteps(Steps):
    """Gives each step one of a few fixed shapes, and inputs at fixed addresses on the device.

    Padding rows are events from the network's last node to itself, with no weight in the loss; no
    real event may use that node. Such a step never waits for the device, so a graph can replay it.
    """

    def __init__(
        self,
        network: StreamModel,
        optimizer: FlatAdam,
        precision: str,
        batch_size: int,
        max_rows: int,
        edge_dim: int,
    ) -> None:
        super().__init__(network, optimizer, precision)
        self._smallest = batch_size + batch_size // 8  # most batches run over by a short tie
        self._sink = network.num_nodes - 1
        new = partial(torch.zeros, device=self.device)
        sink, rows, dtype = self._sink, max_rows + 1, optimizer.weights.dtype
        self._chunk = Rows(
            new(rows, dtype=torch.int64) + sink,
            new(rows, 2, dtype=torch.int64) + sink,
            new(rows, dtype=torch.float64),
            new(rows, edge_dim, dtype=dtype),
            new(rows, 2, dtype=dtype),
        )
        self._logits = new(rows, 2, dtype=dtype)
        self._spans = new(rows, 2, dtype=torch.int64)  # the start and size of each step
        self._cursor = new((), dtype=torch.int64)

    def run(self, chunk: Rows, spans: list[Span]) -> Tensor:
        learnt = [(span.start, span.stop - span.start) for span in spans if span.learn]
        if learnt:
            first, last = learnt[0][0], sum(learnt[-1])
            events = chunk.rows(first, last)
            _check_events(
                torch.cat((events.src, events.candidates.flatten())), events.time, self._sink
            )
            for fixed, column in zip(self._chunk, events, strict=True):
                fixed[: last - first] = column
            self._spans[: len(learnt)] = torch.tensor([(start - first, n) for start, n in learnt])
            self._cursor.zero_()
        for start, stop, learn, observe in spans:
            if learn:
                doublings = ((stop - start - 1) // self._smallest).bit_length()
                self.launch(self._smallest << doublings, observe)
            else:
                self.observe(chunk.rows(start, stop))
        return self._logits[: sum(size for _, size in learnt)]

    def launch(self, capacity: int, observe: bool) -> None:
        """Run the step at the cursor, padded to `capacity` rows."""
        *columns, dst, weight, rows = padded_batch(
            *self._chunk, self._spans, self._cursor, capacity
        )
        with _unchecked(self.network, self._cursor, self._sink):
            logits = self.step(Rows(*columns), dst, weight, observe)
        self._logits.index_copy_(0, rows, logits)
        self._cursor += 1


class GraphedSteps(PaddedSteps):
    """Replays each shape of step as a CUDA graph."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)  # type: ignore[arg-type]
        self.graphs = Graphs(self.device)

    def run(self, chunk: Rows, spans: list[Span]) -> Tensor:
        with self.graphs.stream():
            return super().run(chunk, spans)

    def launch(self, capacity: int, observe: bool) -> None:
        self.graphs.run((capacity, observe), partial(super().launch, capacity, observe))


class GraphedObserve:
    """Stands for `observe` of a network that learns there, with a CUDA graph for each batch length.

    The network must not grow while this is in use, as the graphs hold its addresses.
    """

    def __init__(
        self, network: StreamModel, device: torch.device, longest: int, edge_dim: int
    ) -> None:
        self.network, self.graphs = network, Graphs(device)
        new = partial(torch.zeros, longest, device=device)
        src, dst = new(dtype=torch.int64), new(dtype=torch.int64)
        self._batch = Batch(src, dst, new(dtype=torch.float64), new(edge_dim))

    def __call__(self, *batch: Tensor) -> None:
        """`batch` is on the host, where its checks need no wait."""
        count, network = len(batch[0]), self.network
        if network.undo or count > len(self._batch.t):
            return network.observe(*(column.to(self.graphs.device) for column in batch))
        _check_events(torch.cat(batch[:2]), batch[2], network.num_nodes)
        with self.graphs.stream():
            columns = [
                fixed[:count].copy_(column)
                for fixed, column in zip(self._batch, batch, strict=True)
            ]

            def step() -> None:
                with _unchecked(network, columns[0], padding_node=-1):
                    network.observe(*columns)

            self.graphs.run(count, step)


@contextmanager
def graphed_observe(scorer: NetworkScorer | None) -> Iterator[None]:
    """Within this, a network that learns inside `observe` does so in captured steps on a GPU."""
    if not (scorer and scorer.device.type == "cuda" and scorer.network.capturable):
        yield
        return
    longest, edge_dim = 2 * scorer.batch_size, scorer.blueprint.config["edge_dim"]
    scorer.graphed_observe = GraphedObserve(scorer.network, scorer.device, longest, edge_dim)
    try:
        yield
    finally:
        del scorer.graphed_observe


def _check_events(nodes: Tensor, time: Tensor, num_nodes: int) -> None:
    """Once and ahead, what every op of a step would otherwise check."""
    if ((nodes < 0) | (nodes >= num_nodes)).any():
        raise IndexError(f"the events name a node outside [0, {num_nodes})")
    if not time.isfinite().all():
        raise ValueError("the events hold a time that is not a finite number")


def _unchecked(
    network: StreamModel, on_device: Tensor, padding_node: int
) -> AbstractContextManager:
    """A class sets `checks_ahead` if every index in its step is one of the batch's nodes or comes
    from our ops, which then skip their checks. A subclass may compute others, and does not inherit.
    """
    ahead = vars(type(network)).get("checks_ahead", False)
    return checked_step(on_device, padding_node) if ahead else nullcontext()
