"""Node vectors that keep learning, by a sampled softmax over new and replayed events."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.models.undo import Undo
from dgnn_fast.nn.state import NodeState
from dgnn_fast.ops.online import replay_examples, softmax_gradients
from dgnn_fast.ops.ring import CODES, MATCH_HEADS, ring_attention_backward

# An event with one of the source's latest so many partners is not learnt: the ring shows it.
BURST = 4
# Old events replayed for each one of a batch, and at most for each that is learnt.
REPLAYS, MOST_REPLAYS = 2, 6
NEGATIVES = 256
MOST_STORED = 1 << 15
GAIN = 2.0  # An embedding is a mean of vectors, and so shorter than they are.
WEIGHT_DECAY = 0.03  # On the vectors of a step alone.
EPSILON = 0.25
NOISE = 0.17
BIAS_RATE, MAP_RATE = 0.05, 0.02


class Examples(NamedTuple):
    """For each event: its source's ring and side inputs as they were, and its destination."""

    ids: Tensor
    codes: Tensor
    inputs: Tensor
    dst: Tensor


class NodeVectors(NodeState):
    """All that is learnt here is temporal state: `reset` forgets it, and no optimiser sees it.

    A source's embedding is attention over its partners' vectors, plus a linear map of its side
    inputs. A destination's vector has a linear map of its node features added, which is all that a
    new node has.
    """

    vectors: Tensor
    squares: Tensor
    place_bias: Tensor
    code_bias: Tensor
    input_map: Tensor
    feature_map: Tensor
    shared_squares: Tensor
    usual_vector: Tensor
    learnt: Tensor

    def __init__(
        self,
        num_nodes: int,
        width: int,
        slots: int,
        input_dim: int,
        node_dim: int,
        *,
        batch_size: int,
        rate: float,
        dropout: float,
        positions: bool,
        seed: int,
    ) -> None:
        super().__init__(num_nodes)
        self.rate, self.dropout, self.positions, self.seed = rate, dropout, positions, seed
        self.add_rows("vectors", width)
        self.add_rows("squares")
        shapes = {
            # The first head learns. The others read the newest entry, and all entries alike.
            "place_bias": (slots, MATCH_HEADS),
            "code_bias": (CODES, MATCH_HEADS),
            "input_map": (input_dim, width),
            "feature_map": (node_dim, width),
            "shared_squares": (slots + CODES + input_dim + node_dim,),
            "usual_vector": (width,),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("learnt", torch.zeros((), dtype=torch.int64))
        self._shared = (*shapes, "learnt")
        room = max(min(MOST_STORED, 128 * batch_size), 2 * batch_size)
        self.register_buffer("stored_ids", torch.zeros(room, slots, dtype=torch.int32))
        self.register_buffer("stored_codes", torch.zeros(room, slots, dtype=torch.uint8))
        self.register_buffer("stored_inputs", torch.zeros(room, input_dim))
        self.register_buffer("stored_dst", torch.zeros(room, dtype=torch.int64))
        self.reset()

    def reset(self) -> None:
        super().reset()
        for tensor in (*map(self.get_buffer, self._shared), *self._store):
            tensor.zero_()
        if self.positions:
            places = torch.arange(len(self.place_bias), device=self.place_bias.device)
            self.place_bias[:, 0], self.place_bias[:, 1] = -0.7 * places.log1p(), -100.0 * places

    def forget(self, nodes: Tensor) -> None:
        """A replay must not teach these nodes again, so they leave the store too."""
        super().forget(nodes)
        for stored in (self._store.ids, self._store.dst):
            stored.masked_fill_(torch.isin(stored, nodes.to(stored.dtype)), -1)

    def keep_store(self, undo: Undo) -> None:
        undo.keep(None, self._store.ids, self._store.dst)

    def attend(self, ids: Tensor, codes: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each head's mix [n, heads, width], of which the first is the embedding, and weights."""
        state: dict[str, Tensor] = self._buffers  # type: ignore[assignment]
        biases = state["place_bias"], state["code_bias"]
        mixed, weights = ops.ring_attention(state["vectors"], ids, codes, *biases)
        if inputs is not None:
            mixed[:, 0] += inputs @ self.input_map
        return mixed, weights

    def learn(
        self, batch: Examples, node_features: Tensor | None, undo: Undo | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One step. Gives the embeddings that the learnt events' sources had before it, those
        events' rows in the batch, and a mask that is false for a GPU's padding.

        Most negatives are destinations of the latest tenth of the stream. What is popular then
        cancels out, and is left to the counters.
        """
        vectors, store, learnt, events = self.vectors, self._store, self.learnt, len(batch.dst)
        if undo:
            undo.keep(None, *map(self.get_buffer, self._shared))
            rows = torch.arange(events, device=learnt.device).add_(learnt) % len(store.dst)
            undo.keep(rows, *store)
        draws = BURST, REPLAYS * events, MOST_REPLAYS, NEGATIVES, self.seed
        ids, codes, inputs, scored, batch_rows, is_new = replay_examples(
            *store, learnt, *batch, *draws, vectors.is_cpu
        )
        count, nodes = len(batch_rows), scored.clamp(min=0)
        biases = self.place_bias[:, :1].contiguous(), self.code_bias[:, :1].contiguous()
        mixed, weights = ops.ring_attention(
            vectors, ids, codes, *biases, self.dropout, learnt + self.seed
        )
        embeddings, rows = mixed[:, 0], vectors.index_select(0, nodes)
        if inputs.shape[1]:
            embeddings += inputs @ self.input_map
        if node_features is not None:
            features = node_features.index_select(0, nodes)
            rows += features @ self.feature_map
        for_embeddings, for_rows = softmax_gradients(embeddings, rows, scored, GAIN, WEIGHT_DECAY)
        self.usual_vector.lerp_(rows[-NEGATIVES:].mean(0), 0.25)

        squares = self.shared_squares.split(
            [len(b) for b in (*biases, self.input_map, self.feature_map)]
        )
        if self.positions:  # The new events are enough for so few weights.
            scores = ring_attention_backward(
                for_embeddings[:count, None], vectors, ids[:count], weights[:count]
            )[:, 0].mul_(is_new[:, None])
            _adagrad(self.place_bias[:, :1], squares[0], scores.sum(0)[:, None], BIAS_RATE)
            ops.sparse_adagrad(
                biases[1],
                squares[1],
                codes[:count],
                torch.ones_like(scores[:, :1]),
                scores,
                BIAS_RATE,
                1.0,
            )
            self.code_bias[:, :1] = biases[1]
        if inputs.shape[1]:
            _adagrad(self.input_map, squares[2], inputs.T @ for_embeddings, MAP_RATE)
        if node_features is not None:
            _adagrad(self.feature_map, squares[3], features.T @ for_rows, MAP_RATE)
        if undo:
            touched = torch.cat((ids.flatten(), scored)).clamp_(min=0)
            undo.keep(ops.distinct(touched, self.num_nodes)[0], vectors, self.squares)
        step = self.rate, EPSILON, NOISE, self.seed
        ops.sparse_adagrad(vectors, self.squares, ids, for_embeddings, weights[:, 0], *step)
        ops.sparse_adagrad(vectors, self.squares, scored, for_rows, None, *step)
        return embeddings[:count], batch_rows, is_new

    @property
    def _store(self) -> Examples:
        return Examples(*(self._buffers[f"stored_{name}"] for name in Examples._fields))  # type: ignore[arg-type]


def _adagrad(weights: Tensor, squares: Tensor, gradient: Tensor, rate: float) -> None:
    """For a few rows that every step changes."""
    squares += gradient.square().mean(1)
    weights.addcdiv_(gradient, (squares + 1).sqrt_()[:, None], value=-rate)
