"""What a network for a stream must offer, so that `fit` and `load` can do the rest."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from dgnn_fast.models.undo import Undo
from dgnn_fast.nn.state import NodeState


class Batch(NamedTuple):
    """Events in order of time: int64 [n], int64 [n], float64 [n] and float32 [n, edge_dim]."""

    src: Tensor
    dst: Tensor
    t: Tensor
    features: Tensor


class StreamModel(NodeState):
    """The base class of any network for a stream. Write `forward` and `observe`.

    The constructor takes `num_nodes` first. It also gets whichever of these it names: `edge_dim`,
    `node_features` ([nodes, dim] or None), `time_scales` (the shortest and longest gap worth
    telling apart), `seed`, and the options `width`, `dropout`, `mails`, `neighbors`, `hops`,
    `decay`, `memory`, `positions`, `batch_size` and `learning_rate`.

    Keep temporal state in the modules of `dgnn_fast.nn`, or in buffers from `add_rows`; `reset` and
    `grow` then need no code. Any other state must be in `state_dict`, and needs both of them.

    Optional methods, each of which makes the live call of that name work: `embed(nodes)`,
    `delete_edges(src, dst)`, `delete_nodes(nodes, t)` and `update_nodes(nodes, features, t)`.
    """

    # What `fit` uses unless it is told otherwise.
    defaults: ClassVar[dict[str, Any]] = {
        "batch_size": 200,
        "learning_rate": 1e-3,
        "epochs": 50,
        "patience": 3,
    }
    # Whether `forward` takes a fourth argument: the `Batch` of events that are not yet observed.
    # It may read those strictly before each query's time.
    fresh = False
    # Whether a training step never waits for the device, so that a CUDA graph can replay it.
    capturable = False
    # A network that learns by itself, inside `observe`, names here the columns of its method
    # `pair_features`, which is called as `forward` is. `fit` then trains only a head on them.
    feature_names: tuple[str, ...] = ()
    # While this is set, `observe` must `keep` in it whatever it changes beyond the rows of `reach`.
    undo: Undo | None = None

    def __init__(self, num_nodes: int = 0) -> None:
        super().__init__(num_nodes)
        self.register_load_state_dict_post_hook(_count_nodes)

    def forward(self, src: Tensor, candidates: Tensor, t: Tensor) -> Any:
        """Logits [n, c] for sources [n] and their `candidates` [n, c] at times [n].

        It changes no state. It may give `(logits, reuse)`: where the sources and the first
        candidates are a batch's events, `observe` then gets `reuse`.
        """
        raise NotImplementedError

    def observe(
        self, src: Tensor, dst: Tensor, t: Tensor, features: Tensor, reuse: Any = None
    ) -> None:
        """Take in a batch, which never splits a timestamp. Runs with no gradient."""
        raise NotImplementedError

    def reset(self) -> None:
        """Forget every event; keep the weights."""
        super().reset()
        for part in _parts(self):
            part.reset()

    def grow(self, num_nodes: int) -> None:
        """Make room for `num_nodes` nodes."""
        super().grow(num_nodes)
        for part in _parts(self):
            part.grow(num_nodes)

    def reach(self, batch: Batch) -> Tensor | None:
        """The nodes whose rows `observe` may change, or None for any.

        A query between two batches may have to undo one. With None, that copies the whole state.
        """
        return None

    def zero_output(self) -> None:
        """Start as a correction to pair history: make every logit zero, if that is simple."""

    def share(self, part: int, parts: int) -> bool:
        """Divide training among processes, so that their gradients add up; False if it cannot."""
        return False

    def states(self) -> Iterator[NodeState]:
        """Every module that holds rows for nodes, this one included."""
        return (part for part in self.modules() if isinstance(part, NodeState))


def _parts(module: Any) -> Iterator[Any]:
    """The outermost modules inside that keep their own temporal state."""
    for child in module.children():
        yield from [child] if hasattr(child, "grow") else _parts(child)


def _count_nodes(model: StreamModel, _: object) -> None:
    """Loading resizes the parts."""
    sizes = (len(rows) for part in model.states() for rows in part.rows())
    model.num_nodes = min(sizes, default=model.num_nodes)
