"""What a network for a stream must offer, so that `fit` and `load` can do the rest."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from dgnn_fast.models.undo import Undo
from dgnn_fast.nn.state import NodeState


class Batch(NamedTuple):
    """Some events in order of time, as a network gets them.

    Attributes:
        src: The sources' node numbers, int64 `[n]`.
        dst: The destinations' node numbers, int64 `[n]`.
        t: The times, float64 `[n]`.
        features: float32 `[n, edge_dim]`.

    Examples:
        >>> src, dst, t = torch.tensor([[0, 1], [1, 2], [5, 6]])
        >>> batch = dgnn_fast.models.Batch(src, dst, t.double(), torch.empty(2, 0))
    """

    src: Tensor
    dst: Tensor
    t: Tensor
    features: Tensor


class StreamModel(NodeState):
    """The base class of any network for a stream of events. Write `forward` and `observe`.

    Pass the subclass to `fit` as `model=`. Its constructor takes `num_nodes` first. It also gets
    whichever of these it names: `edge_dim`, `node_features` (`[nodes, dim]` or None), `time_scales`
    (the shortest and longest gap worth telling apart), `seed`, and the options `width`, `dropout`,
    `mails`, `neighbors`, `hops`, `decay`, `memory`, `positions`, `batch_size` and `learning_rate`.

    Keep temporal state in the modules of `dgnn_fast.nn`, or in buffers from `add_rows`; `reset` and
    `grow` then need no code. Any other state must be in `state_dict`, and needs both of them.

    Each of these optional methods makes the `Model` call of that name work: `embed(nodes)`,
    `delete_edges(src, dst)`, `delete_nodes(nodes, t)` and `update_nodes(nodes, features, t)`.

    Args:
        num_nodes: The number of nodes.

    Attributes:
        defaults: The `batch_size`, `learning_rate`, `epochs` and `patience` that `fit` starts from.
        fresh: Whether `forward` also takes the `Batch` of events that are not yet observed. It may
            read those strictly before each query's time.
        capturable: Whether a training step never waits for the device, as a CUDA graph needs.
        feature_names: For a network that learns inside `observe`, the columns of its method
            `pair_features`. `fit` then trains only a head on them.

    Examples:
        >>> class Popular(dgnn_fast.StreamModel):
        ...     def __init__(self, num_nodes):
        ...         super().__init__(num_nodes)
        ...         self.add_rows("received", 1)
        ...         self.score = torch.nn.Linear(1, 1)
        ...
        ...     def forward(self, src, candidates, t):
        ...         return self.score(self.received[candidates].log1p())[..., 0]
        ...
        ...     def observe(self, src, dst, t, features, reuse=None):
        ...         self.received.index_add_(0, dst, self.received.new_ones(len(dst), 1))
        >>> popular = dgnn_fast.fit(events, model=Popular, epochs=1)
    """

    defaults: ClassVar[dict[str, Any]] = {
        "batch_size": 200,
        "learning_rate": 1e-3,
        "epochs": 50,
        "patience": 3,
    }
    fresh = False
    capturable = False
    feature_names: tuple[str, ...] = ()
    # While this is set, `observe` must `keep` in it whatever it changes beyond the rows of `reach`.
    undo: Undo | None = None

    def __init__(self, num_nodes: int = 0) -> None:
        super().__init__(num_nodes)
        self.register_load_state_dict_post_hook(_count_nodes)

    def forward(self, src: Tensor, candidates: Tensor, t: Tensor) -> Any:
        """Score each source against its candidate destinations. It must change no state.

        Args:
            src: The sources' node numbers, `[n]`.
            candidates: `[n, c]`.
            t: The queries' times, float64 `[n]`.

        Returns:
            Logits `[n, c]`, or `(logits, reuse)`. Where the sources and the first candidates are a
                batch's events, `observe` then gets `reuse`.
        """
        raise NotImplementedError

    def observe(
        self, src: Tensor, dst: Tensor, t: Tensor, features: Tensor, reuse: Any = None
    ) -> None:
        """Take in a batch of events, which never splits a timestamp. It runs with no gradient.

        Args:
            src: The events' sources, `[n]`.
            dst: Their destinations, `[n]`.
            t: Their times, float64 `[n]`.
            features: float32 `[n, edge_dim]`.
            reuse: What `forward` gave beside the logits for these events, or None.
        """
        raise NotImplementedError

    def reset(self) -> None:
        """Forget every event; keep the weights."""
        super().reset()
        for part in _parts(self):
            part.reset()

    def grow(self, num_nodes: int) -> None:
        """Make room for more nodes, here and in every module inside.

        Args:
            num_nodes: The new number of nodes.
        """
        super().grow(num_nodes)
        for part in _parts(self):
            part.grow(num_nodes)

    def reach(self, batch: Batch) -> Tensor | None:
        """Name the nodes whose state `observe` may change, so that a batch is cheap to undo.

        A query between two batches may have to undo one.

        Args:
            batch: The events to be observed.

        Returns:
            Node numbers, or None for any, in which case the whole state is copied.
        """
        return None

    def zero_output(self) -> None:
        """Start as a correction to pair history: make every logit zero, if that is simple."""

    def share(self, part: int, parts: int) -> bool:
        """Divide training among processes, so that their gradients add up.

        Args:
            part: This process's number, from 0.
            parts: The number of processes.

        Returns:
            Whether the network can. If not, each process repeats the work.
        """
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
