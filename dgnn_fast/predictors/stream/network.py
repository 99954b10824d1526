"""Any `StreamModel` as a scorer. Its batches close as in training, however calls are cut."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.data.batches import batch_ends
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.models.base import Batch, StreamModel
from dgnn_fast.models.embedding import EmbeddingModel
from dgnn_fast.models.memory_cache import MemoryCache
from dgnn_fast.models.undo import Undo
from dgnn_fast.nn import NodeFeatures, RecentNeighbors
from dgnn_fast.nn.state import NodeState
from dgnn_fast.predictors.stream.blueprint import Blueprint
from dgnn_fast.predictors.stream.cache import MAX_IDS, NodeCache
from dgnn_fast.predictors.stream.pending import Pending, edited_nodes
from dgnn_fast.runtime.device import seeded, to_device

# Called as a network's `forward` is.
Answer = Callable[..., Any]

_IDS_PER_PIECE = 1 << 18


def logits_and_reuse(output: Any) -> tuple[Tensor, Any]:
    return output if isinstance(output, tuple) else (output, None)


class NetworkScorer:
    """Keeps the newest batch pending, since more of its last tie may come.

    A later query sees that batch as a preview, which is undone if the tie does go on. The weights
    must not change while this is in use, unless `reset` or `take_over` follows.
    """

    # Training may set this, to stand for the network's `observe`. It takes tensors on the host.
    graphed_observe: Callable[..., None] | None = None

    def __init__(self, network: StreamModel, blueprint: Blueprint, batch_size: int) -> None:
        self.network, self.blueprint, self.batch_size = network, blueprint, batch_size
        self.device = next(iter(network.state_dict().values())).device
        self.take_over()

    @classmethod
    def from_state_dict(
        cls, state: dict[str, Any], device: torch.device | str, model: Any = None
    ) -> NetworkScorer:
        """Takes over the tensors of `state`, since a copy would double a large model's memory."""
        blueprint = Blueprint(state["key"] or model, state["config"])
        resizes_on_loading = state["key"] is not None
        with seeded():
            network = blueprint.build(0 if resizes_on_loading else state["num_nodes"])
        try:
            network.load_state_dict(state["network"], assign=True)
        except RuntimeError as error:
            raise InputError(f"the run does not fit {blueprint.kind.__name__}: {error}") from None
        scorer = cls(network.to(device), blueprint, state["batch_size"])
        scorer._pending.load_state_dict(state["pending"])
        return scorer

    def state_dict(self) -> dict[str, Any]:
        self._roll_back()
        key = self.blueprint.network
        return {
            "key": key if isinstance(key, str) else None,
            "config": self.blueprint.config,
            "num_nodes": self.network.num_nodes,
            "batch_size": self.batch_size,
            "network": dict(self.network.state_dict()),
            "pending": self._pending.state_dict(),
        }

    def take_over(self) -> None:
        """Go on from the network's present weights and state, with nothing pending."""
        network = self.network.eval()
        self._pending = Pending(self.blueprint.config["edge_dim"])
        self._undo: Undo | dict[str, Any] | None = None
        self._previewed = False  # An interrupted preview has its undo, but is not whole.
        self._sides = None
        if isinstance(network, EmbeddingModel):
            # A user's subclass may change any node's memory at any event.
            if isinstance(self.blueprint.network, str) and self.device.type == "cpu":
                network.memory_cache = MemoryCache(2 * network.num_nodes)
            # On the host, where a small score takes less time than a GPU needs to answer at all.
            self._sides = NodeCache(network.scorer.sides.bias.cpu())
            self._last_layer = [
                p.detach().cpu() for p in (network.scorer.weight, network.scorer.bias)
            ]

    @torch.no_grad()
    def reset(self) -> None:
        self.network.reset()
        self.take_over()

    @torch.no_grad()
    def grow(self, num_nodes: int) -> None:
        if num_nodes > self.network.num_nodes:  # with room to spare, as growing copies the state
            self._roll_back()
            size = max(num_nodes, self.network.num_nodes * 9 // 8 + 64)
            with seeded(size, self.device):
                self.network.grow(size)
            self.network.num_nodes = size

    def shrink(self) -> None:
        """`reset`, and give up the rows of nodes where `grow` can make them again."""
        for part in self._regrown():
            part._resize(0)
        self.reset()

    def copy_to_shrink(self) -> NetworkScorer:
        """A copy that lacks what `shrink` would give up."""
        rows = (rows for part in self._regrown() for rows in part.rows())
        return copy.deepcopy(self, {id(table): table[:0].clone() for table in rows})

    def _regrown(self) -> list[NodeState]:
        states = self.network.states() if isinstance(self.blueprint.network, str) else ()
        return [part for part in states if not isinstance(part, NodeFeatures)]

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        if queries is None or not queries.dst.size:
            self._walk(events)
            return np.empty((0, 0) if queries is None else queries.dst.shape, np.float32)
        small = queries.dst.size + len(queries) <= MAX_IDS and queries.time[0] == queries.time[-1]
        if self._sides and events is None and small:
            return self._ask_cache(self._sides, queries)
        return self._to_host(self._ask(events, queries, self.network))

    def ask(self, method: str, events: Stream | None, queries: Queries) -> Tensor:
        """As `advance`, for another method of the network that is called as `forward` is."""
        answers = self._ask(events, queries, getattr(self.network, method))
        if answers.is_cuda:
            ops.check_indices(answers.device)
        return answers.cpu()

    def search(self, sources: np.ndarray, time: float, nodes: np.ndarray) -> Tensor:
        """Rough logits [sources, nodes], from a network that has `search`."""
        network: Any = self.network

        def answer(src: Tensor, _: Tensor, *when: Any) -> Tensor:
            return network.search(src, self._tensor(nodes), *when)

        queries = Queries(sources, sources[:, None], np.full(len(sources), time))
        return torch.from_numpy(self._to_host(self._ask(None, queries, answer)))

    def embeddings(self, events: Stream | None, nodes: np.ndarray, time: np.ndarray) -> np.ndarray:
        """As `advance`, but gives the embeddings [n, c, width] of `nodes` [n, c] at `time` [n]."""

        def answer(_: Tensor, asked: Tensor, *__: Any) -> Tensor:
            return self._embed(asked.flatten()).unflatten(0, asked.shape)

        return self._to_host(self._ask(events, Queries(nodes[:, 0], nodes, time), answer))

    @torch.no_grad()
    def embed(self, nodes: np.ndarray) -> np.ndarray:
        """Embeddings [n, width] after every event so far, the pending ones included."""
        self._preview()
        return self._to_host(self._embed(self._tensor(nodes)))

    def recent_partners(self, nodes: np.ndarray) -> np.ndarray:
        """Each node's ring [n, size] after every event so far, with -1 where it is empty."""
        self._preview()
        for part in self.network.states():
            if isinstance(part, RecentNeighbors):
                return self._to_host(part.read(self._tensor(nodes))[0])
        return np.full((len(nodes), 1), -1)

    def edit(self, method: str, time: float, *arguments: np.ndarray) -> None:
        """Call the network's `method` after the events at `time`.

        An edit closes its batch, so that no event from before it is applied after it.
        """
        if not hasattr(self.network, method):
            return
        self._move_clock(time)
        stamps = () if method == "delete_edges" else (np.full(len(arguments[0]), float(time)),)
        self._pending.add_edit(method, time, (*arguments, *stamps))

    def _embed(self, nodes: Tensor) -> Tensor:
        network: Any = self.network
        return torch.cat([network.embed(piece) for piece in nodes.split(_IDS_PER_PIECE)])

    @torch.no_grad()
    def _ask_cache(self, sides: NodeCache, queries: Queries) -> np.ndarray:
        if queries.time[0] > self._pending.newest and self._pending.would_close(self.batch_size):
            self._preview()
        else:
            self._roll_back()
        network: Any = self.network
        nodes = np.concatenate((queries.src[:, None], queries.dst), 1)
        found = sides.rows(
            nodes.ravel().tolist(),
            lambda new: to_device(
                self._to_host(network.scorer.sides(network.embed(self._tensor(new))))
            ),
        )
        rows = np.array(found).reshape(nodes.shape)
        pairs = to_device(rows[:, 0]), to_device(rows[:, 1:])
        return ops.pair_logits(sides.table, *pairs, *self._last_layer).numpy()

    def _ask(self, events: Stream | None, queries: Queries, answer: Answer) -> Tensor:
        if torch.is_grad_enabled():  # A decorator would cost a live score a twentieth more.
            with torch.no_grad():
                return self._ask(events, queries, answer)
        answers, done, count = [], 0, len(queries)
        step = max(_IDS_PER_PIECE // (queries.dst.shape[1] + 1), 1)

        def serve(until: float, batch: Stream) -> Any:
            """Answer the queries up to a time. If they are `batch`, give what `observe` reuses."""
            nonlocal done
            stop, reuse = int(queries.time.searchsorted(until, "right")), None
            while done < stop:
                start, done = done, min(done + step, stop)
                piece = queries if done - start == count else queries[start:done]
                asked: list[Any] = [to_device(part, self.device) for part in vars(piece).values()]
                if self.network.fresh:
                    asked.append(self._batch(batch, batch.time.searchsorted(piece.time[-1])))
                output, reuse = logits_and_reuse(answer(*asked))
                answers.append(output)
                reuse = reuse if reuse is not None and _are_the_events(piece, batch) else None
            return reuse

        pending = self._pending
        if queries.time[0] <= pending.newest or not self._previewed:
            self._roll_back()
        self._walk(events, serve)
        unobserved = pending.events()
        if pending.would_close(self.batch_size):
            serve(pending.newest, unobserved)
            if done < count:
                self._preview()
            unobserved = unobserved[:0]
        serve(math.inf, unobserved)
        return answers[0] if len(answers) == 1 else torch.cat(answers)

    def _walk(self, events: Stream | None, serve: Callable[..., Any] | None = None) -> None:
        """Take in events and commit each batch that they close, after `serve` has had its turn."""
        pending = self._pending
        if not pending.would_close(self.batch_size):
            self._roll_back()  # `embed` previews even a batch that is not full
        if events is None or not len(events):
            return
        self._move_clock(float(events.time[0]), preview_only=True)
        if events.time[-1] == pending.newest or not (
            pending.edits or len(pending) + len(events) > self.batch_size
        ):
            return pending.add(events)

        edits, edit_time = pending.edits, pending.newest
        pending.add(events)
        stream = pending.take()
        first = [int(stream.time.searchsorted(edit_time, "right"))] if edits else []
        ends = first + batch_ends(stream.time, self.batch_size, *first)
        start = 0
        for end in ends[:-1] if ends[-1] == len(stream) else ends:
            batch, until = stream[start:end], edit_time if edits else stream.time[end - 1]
            self._commit(batch, edits, serve(until, batch) if serve else None)
            start, edits = end, []
        pending.add(stream[start:])

    def _move_clock(self, time: float, preview_only: bool = False) -> None:
        """Settle the pending batch, now that the next event or edit is known to come at `time`."""
        pending = self._pending
        if time <= pending.newest or not pending.would_close(self.batch_size):
            return self._roll_back()
        if not self._previewed:
            self._roll_back()
            if preview_only:
                return
            self._commit(pending.events(), pending.edits)
        self._undo, self._previewed = None, False
        pending.take()

    @torch.no_grad()
    def _commit(self, batch: Stream, edits: list[dict[str, Any]], reuse: Any = None) -> None:
        cache = self._forget_cached(batch, edits)
        if cache:  # What `observe` reads is about to change.
            vars(self.network)["memory_cache"] = None
        if len(batch) and self.graphed_observe:
            self.graphed_observe(*map(to_device, vars(batch).values()))
        elif len(batch):
            self.network.observe(*self._batch(batch), *([] if reuse is None else [reuse]))
        for edit in edits:
            getattr(self.network, edit["method"])(*map(self._tensor, edit["arguments"]))
        if cache:
            vars(self.network)["memory_cache"] = cache

    def _forget_cached(self, batch: Stream, edits: list[dict[str, Any]]) -> MemoryCache | None:
        """Drop whatever these events and edits, or undoing them, would make wrong."""
        if self._sides:
            self._sides.clear()
        if cache := vars(self.network).get("memory_cache"):
            cache.forget(batch.src, batch.dst, *edited_nodes(edits))
        return cache

    @torch.no_grad()
    def _preview(self) -> None:
        pending, network = self._pending, self.network
        if self._previewed or not (len(pending) or pending.edits):
            return
        self._roll_back()
        if (nodes := network.reach(self._batch(pending.events()))) is None:
            self._undo = copy.deepcopy(network.state_dict())
        else:
            self._undo = network.undo = Undo()
            nodes = torch.cat([nodes, *map(self._tensor, edited_nodes(pending.edits))]).unique()
            self._undo.keep(nodes, *(rows for part in network.states() for rows in part.rows()))
        self._commit(pending.events(), pending.edits)
        network.undo, self._previewed = None, True

    def _roll_back(self) -> None:
        if self._undo is None:
            return
        self._previewed, self.network.undo = False, None
        self._forget_cached(self._pending.events(), self._pending.edits)
        if isinstance(self._undo, Undo):
            self._undo.restore()
        else:
            self.network.load_state_dict(self._undo)
        self._undo = None

    def _batch(self, events: Stream, stop: Any = None) -> Batch:
        return Batch(*[to_device(column[:stop], self.device) for column in vars(events).values()])

    def _tensor(self, array: Any) -> Any:
        return to_device(array, self.device)

    def _to_host(self, result: Tensor) -> np.ndarray:
        if result.is_cuda:
            ops.check_indices(result.device)
        return result.cpu().numpy()


def _are_the_events(queries: Queries, events: Stream) -> bool:
    asked, happened = (queries.src, queries.dst[:, 0], queries.time), vars(events).values()
    return all(map(np.array_equal, asked, happened))
