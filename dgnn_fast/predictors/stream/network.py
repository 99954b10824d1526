"""DGNN-MN as a `Scorer`: batches close where they did in training, however the calls are cut."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.data.batches import batch_ends
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.models.dgnn_mn import DGNNMN, Encoded
from dgnn_fast.predictors.stream.cache import MAX_IDS, NodeCache
from dgnn_fast.predictors.stream.encoders import PIECE, inference_encoder
from dgnn_fast.predictors.stream.pending import Pending
from dgnn_fast.runtime.device import seeded, to_device

# Turns embeddings and the rows [n, c] that some queries ask for into their answers.
Answer = Callable[[Tensor, Tensor], Tensor]

_IDS_PER_PIECE = 1 << 18
_NOTHING = np.empty((0, 0), np.float32)


def build_network(config: dict[str, Any], num_nodes: int) -> DGNNMN:
    """`config` holds DGNNMN's keywords, with `node_dim` for its node features, left as zeros."""
    keywords = dict(config)
    node_dim = keywords.pop("node_dim")
    return DGNNMN(
        num_nodes, node_features=torch.zeros(0, node_dim) if node_dim else None, **keywords
    )


class NetworkScorer:
    """Keeps the newest batch pending, since more of its last tie may come.

    A later query sees that batch as a preview, which is undone if the tie does go on. The weights
    must not change while this is in use, unless `reset` or `take_over` follows.
    """

    def __init__(self, network: DGNNMN, config: dict[str, Any], batch_size: int) -> None:
        self.network, self.config, self.batch_size = network, config, batch_size
        self.take_over()

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], device: torch.device | str) -> NetworkScorer:
        """Takes over the tensors of `state`, since a copy would double a large model's memory."""
        with seeded():
            network = build_network(state["config"], 0)
        network.load_state_dict(state["network"], assign=True)
        scorer = cls(network.to(device), state["config"], state["batch_size"])
        scorer._pending.load_state_dict(state["pending"])
        return scorer

    @torch.no_grad()
    def take_over(self) -> None:
        """Go on from the network's present weights and state, with nothing pending."""
        network = self.network.eval()
        self.device = network.scorer.weight.device
        self._pending = Pending(network.edge_dim)
        self._undo: tuple[Tensor, list[Tensor]] | None = None
        self._encoder = inference_encoder(network)
        self._sides = NodeCache(network.scorer.sides.bias)
        # A correction that validation turned down is all zeros, and need not be computed.
        self.silent = not (network.scorer.weight.any() or network.scorer.bias.any())

    def reset(self) -> None:
        self.network.reset()
        self.take_over()

    def silence(self) -> None:
        """Make every logit zero, and forget every event. The embeddings stay of use."""
        self.network.scorer.weight.data.zero_()
        self.network.scorer.bias.data.zero_()
        self.reset()

    def grow(self, num_nodes: int) -> None:
        if num_nodes > self.network.num_nodes:  # with room to spare, as growing copies the state
            self.network.grow(max(num_nodes, self.network.num_nodes * 9 // 8 + 64))

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        if queries is None or not len(queries) or self.silent:
            self._walk(events)
            return _NOTHING if queries is None else np.zeros(queries.dst.shape, np.float32)
        nodes = np.concatenate((queries.src[:, None], queries.dst), 1)
        if events is None and nodes.size <= MAX_IDS and queries.time[0] == queries.time[-1]:
            return self._ask_few(nodes, queries.time[0])
        return self._ask(events, nodes, queries.time, self._logits)

    def embeddings(self, events: Stream | None, nodes: np.ndarray, time: np.ndarray) -> np.ndarray:
        """As `advance`, but gives the embeddings [n, c, width] of `nodes` [n, c] at `time` [n]."""
        if not nodes.size:
            self._walk(events)
            return np.empty((*nodes.shape, self.network.width), np.float32)
        return self._ask(events, nodes, time, lambda embeddings, rows: embeddings[rows])

    def embed(self, nodes: np.ndarray) -> np.ndarray:
        """Embeddings [n, width] after every event so far, the pending ones included."""
        with torch.no_grad():
            self._preview()
            return self._to_host(self._embed(nodes))

    def recent_partners(self, nodes: np.ndarray) -> np.ndarray:
        """Each node's ring [n, size] after every event so far, with -1 where it is empty."""
        self._preview()
        return self._to_host(self.network.neighbors.read(self._tensor(nodes))[0])

    def delete_edges(self, src: np.ndarray, dst: np.ndarray, time: float) -> None:
        self._edit("delete_edges", time, src, dst)

    def delete_nodes(self, nodes: np.ndarray, time: float) -> None:
        self._edit("delete_nodes", time, nodes, np.full(len(nodes), float(time)))

    def update_nodes(self, nodes: np.ndarray, features: np.ndarray, time: float) -> None:
        features = np.asarray(features, np.float32)
        self._edit("update_nodes", time, nodes, features, np.full(len(nodes), float(time)))

    def state_dict(self) -> dict[str, Any]:
        self._roll_back()
        return {
            "config": self.config,
            "batch_size": self.batch_size,
            "network": dict(self.network.state_dict()),
            "pending": self._pending.state_dict(),
        }

    def _logits(self, embeddings: Tensor, rows: Tensor) -> Tensor:
        return self.network.scorer(embeddings, rows[:, 0], rows[:, 1:])

    def _compute_sides(self, nodes: np.ndarray) -> Tensor:
        return self.network.scorer.sides(self._embed(nodes))

    def _embed(self, nodes: np.ndarray) -> Tensor:
        pieces = map(self._encoder, self._tensor(nodes).split(PIECE))
        return torch.cat([embeddings.index_select(0, rows) for _, embeddings, rows in pieces])

    def _ask_few(self, nodes: np.ndarray, time: float) -> np.ndarray:
        with torch.no_grad():
            if time > self._pending.newest and self._pending.would_close(self.batch_size):
                self._preview()
            else:
                self._roll_back()
            found = self._sides.rows(nodes.ravel().tolist(), self._compute_sides)
            rows = np.array(found).reshape(nodes.shape)
            pairs = self._tensor(rows[:, 0]), self._tensor(rows[:, 1:])
            return self._to_host(self.network.scorer.logits(self._sides.table, *pairs))

    def _ask(
        self, events: Stream | None, nodes: np.ndarray, time: np.ndarray, answer: Answer
    ) -> np.ndarray:
        asked, answers = self._tensor(nodes), []
        step = max(_IDS_PER_PIECE // nodes.shape[1], 1)
        done = 0

        def serve(until: float, ends: Tensor | None = None) -> Encoded | None:
            """Answer the queries up to a time. The last piece also encodes a batch's `ends`."""
            nonlocal done
            stop = int(time.searchsorted(until, "right"))
            while done < stop:
                piece = asked[done : min(done + step, stop)]
                done += piece.shape[0]
                extra = ends if done == stop else None
                ids = piece.flatten() if extra is None else torch.cat((piece.flatten(), extra))
                memory, embeddings, rows = self._encoder(ids)
                answers.append(answer(embeddings, rows[: piece.numel()].view_as(piece)))
                if extra is not None:
                    src_rows, dst_rows = rows[piece.numel() :].view(2, -1)
                    return Encoded(memory, embeddings, src_rows, dst_rows[:, None])
            return None

        with torch.no_grad():
            if time[0] <= self._pending.newest:
                self._roll_back()
            self._walk(events, serve)
            if self._pending.would_close(self.batch_size):
                serve(self._pending.newest)
                if done < len(time):
                    self._preview()
            serve(math.inf)
            return self._to_host(answers[0] if len(answers) == 1 else torch.cat(answers))

    def _walk(
        self, events: Stream | None, serve: Callable[..., Encoded | None] | None = None
    ) -> None:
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
        columns = self._columns(stream)
        start = 0
        with torch.no_grad():
            for end in ends[:-1] if ends[-1] == len(stream) else ends:
                src, dst, time, features = (column[start:end] for column in columns)
                until = edit_time if edits else stream.time[end - 1]
                encoded = serve(until, torch.cat((src, dst))) if serve else None
                self._commit(src, dst, time, features, edits, encoded)
                start, edits = end, []
        pending.add(stream[start:])

    def _move_clock(self, time: float, preview_only: bool = False) -> None:
        """Settle the pending batch, now that the next event or edit is known to come at `time`."""
        pending = self._pending
        if time <= pending.newest or not pending.would_close(self.batch_size):
            return self._roll_back()
        if self._undo is None:
            if preview_only:
                return
            self._commit_pending()
        self._undo = None
        pending.take()

    def _edit(self, method: str, time: float, *arguments: np.ndarray) -> None:
        """An edit closes its batch, so that no event from before it is applied after it."""
        self._move_clock(time)
        self._pending.add_edit(method, time, arguments)

    def _commit(
        self,
        src: Tensor,
        dst: Tensor,
        time: Tensor,
        features: Tensor,
        edits: list[dict[str, Any]],
        encoded: Encoded | None = None,
    ) -> None:
        network = self.network
        self._sides.clear()
        encoded = encoded or network.encode_pairs(src, dst, self._encoder)
        network.observe(src, dst, time, features, encoded)
        for edit in edits:
            getattr(network, edit["method"])(*map(self._tensor, edit["arguments"]))

    @torch.no_grad()
    def _commit_pending(self) -> None:
        self._commit(*self._columns(self._pending.events()), self._pending.edits)

    def _preview(self) -> None:
        if self._undo is None and (len(self._pending) or self._pending.edits):
            nodes = self._tensor(self._pending.nodes())
            nodes = self.network.neighbors.reach(nodes, self.network.hops).unique()
            self._undo = nodes, [rows.index_select(0, nodes) for rows in self._rows()]
            self._commit_pending()

    def _roll_back(self) -> None:
        if self._undo is not None:
            nodes, saved = self._undo
            for rows, before in zip(self._rows(), saved, strict=True):
                rows.index_copy_(0, nodes, before)
            self._undo = None
            self._sides.clear()

    def _rows(self) -> list[Tensor]:
        return [rows for state in self.network.states() for rows in state.rows()]

    def _columns(self, stream: Stream) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        tensor = self._tensor
        return tensor(stream.src), tensor(stream.dst), tensor(stream.time), tensor(stream.features)

    def _tensor(self, array: Any) -> Tensor:
        return to_device(array, self.device)

    def _to_host(self, result: Tensor) -> np.ndarray:
        if result.is_cuda:
            ops.check_indices(result.device)
        return result.cpu().numpy()
