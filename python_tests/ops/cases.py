"""Seeded inputs for every stream op, so that one set of tests can run over all of them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch.utils._pytree import tree_map_only

from dgnn_fast import ops
from dgnn_fast.ops import adam, edge_profiles, memory, segment
from python_tests.reference import ops as reference


@dataclass
class Inputs:
    device: torch.device
    dtype: torch.dtype = torch.float32
    rows: int = 9
    width: int = 5
    nodes: int = 7
    slots: int = 3
    hub: bool = False
    time_dtype: torch.dtype = torch.float64
    seed: int = 0

    @cached_property
    def generator(self):
        return torch.Generator().manual_seed(self.seed)

    def values(self, *shape):
        return torch.randn(shape, generator=self.generator).to(self.device, self.dtype)

    def below(self, bound, *shape):
        return torch.randint(bound, shape, generator=self.generator).to(self.device)

    def ids(self):
        ids = self.below(self.nodes, self.rows)
        return ids * (self.below(4, self.rows) == 0) if self.hub else ids

    def times(self, *shape):
        """Of both signs, and too close together for float32 or, as integers, for float64."""
        far = 2**60 if self.time_dtype == torch.int64 else 2**40
        return ((self.below(50, *shape) + far) * (2 * self.below(2, *shape) - 1)).to(
            self.time_dtype
        )

    def mailbox(self):
        shape = self.nodes, self.slots
        count = self.below(2 * self.slots + 1, self.nodes)
        return self.values(*shape, self.width), self.times(*shape), count

    def rings(self):
        shape = self.nodes, self.slots
        return self.below(self.nodes + 1, *shape) - 1, self.times(*shape)

    def full_counts(self):
        return self.below(5, self.nodes) + self.slots


def _readable(x):
    mail, _, count = x.mailbox()
    return mail, count, x.ids(), x.values(x.slots, x.width) if x.seed % 2 == 0 else None


def _propagate(x):
    events = x.ids(), x.ids(), x.values(x.rows, x.width), x.times(x.rows)
    return *x.mailbox(), *x.rings(), x.times(x.nodes), *events, (x.seed + 2) % 4, 0.5


def _memories(x):
    return x.values(x.nodes, 2 * x.width + 5), x.values(x.nodes, x.width), x.below(2, x.nodes) > 0


def _memory_write(x):
    recalled = x.below(x.nodes, x.nodes), x.values(x.nodes, x.width), x.values(x.nodes, x.width)
    events = x.ids(), x.ids(), x.times(x.rows).abs(), x.values(x.rows, 2)
    frequencies = torch.tensor([1, 0.1, 0.01], dtype=torch.float64, device=x.device)
    options = x.seed % 3 != 1, 0, 1 + x.seed % 2
    return *_memories(x), x.times(x.nodes).abs(), *recalled, *events, frequencies, *options


def _neighbors(x):
    dst = x.ids().masked_fill(x.below(5, x.rows) == 0, -1)
    times = (x.values(size).double() for size in (x.rows, x.slots, x.slots))
    features = (x.values(x.nodes, 2), x.ids()) if x.seed % 2 else (x.values(x.rows, 2), None)
    query, table = x.values(x.nodes, 2, x.width + x.slots + 2), x.values(x.nodes, x.width)
    return query, table, x.ids(), dst, *times, *features


def _adam(x):
    count, rate = x.rows * x.width + 3, torch.tensor(0.01, dtype=torch.float64, device=x.device)
    state = x.values(count), x.values(count), x.values(count).square() + 0.1, x.below(9)
    return *state, x.values(x.rows, x.width), x.values(3), rate, 0.5


def _adam_step(weights, mean, square, steps, first_grad, second_grad, rate, weight_decay):
    adam.adam_step(weights, mean, square, steps, [first_grad, second_grad], rate, weight_decay)


def _profiles(x):
    rows = x.values(x.nodes, 2, edge_profiles.row_size(x.width)) * x.width**-0.5
    rows[..., -2:] = x.below(30, x.nodes, 2, 2)
    return rows, x.below(3, x.nodes, 2).double() - 2


def _profiles_advance(x):
    times = [x.below(6, x.rows).sort().values.double() for _ in range(2)]
    events = x.ids(), x.ids(), times[0], x.values(x.rows, x.width) * x.width**-0.5
    queries = x.ids(), torch.stack((x.ids(), x.ids()), 1), times[1]
    return *_profiles(x), *events, *queries, x.seed % 2 == 0


@dataclass
class Case:
    """`indices`, `state`, `gradient` and `times` are positions among the arguments.

    `dtypes` are those of its values, where it does not take all four.
    """

    name: str
    make: object
    indices: tuple
    state: tuple = ()
    gradient: tuple = ()
    times: tuple = ()
    function: object = None
    dtypes: tuple = ()
    cpu_only: bool = False

    def __str__(self):
        return self.name

    @property
    def op(self):
        return self.function or getattr(ops, self.name)

    @property
    def reference(self):
        return getattr(reference, self.name)


CASES = [
    Case("segment_mean", lambda x: (x.values(x.rows, x.width), x.ids(), x.nodes), (1,), (), (0,)),
    Case(
        "mailbox_push",
        lambda x: (*x.mailbox(), x.ids(), x.values(x.rows, x.width), x.times(x.rows)),
        (3,),
        (0, 1, 2),
        times=(5,),
    ),
    Case(
        "take_rows",
        lambda x: (x.values(x.nodes, x.width), x.ids()),
        (1,),
        (),
        (0,),
        function=segment.take_rows,
    ),
    Case(
        "put_rows",
        lambda x: (x.values(x.nodes, x.width), x.ids(), x.values(x.rows, x.width)),
        (1,),
        (0,),
        function=segment.put_rows,
    ),
    Case("mailbox_read", _readable, (2,), (0, 1)),
    Case(
        "neighbors_push",
        lambda x: (*x.rings(), x.full_counts(), x.ids(), x.ids(), x.times(x.rows)),
        (3, 4),
        (0, 1, 2),
        times=(5,),
    ),
    Case(
        "neighbors_read",
        lambda x: (*x.rings(), x.full_counts(), x.times(x.nodes), x.ids()),
        (4,),
        (0, 1, 2, 3),
    ),
    Case("propagate", _propagate, (6, 7), (0, 1, 2, 3, 4, 5), times=(9,)),
    Case(
        "mailbox_attention",
        lambda x: (x.values(x.rows, 2, x.width), *_readable(x), x.width**-0.5),
        (3,),
        (1, 2),
        (0,),
    ),
    Case("neighbor_attention", _neighbors, (2,), (), (0, 1, 5, 6, 7)),
    Case(
        "lstm_gates",
        lambda x: (x.values(x.rows, 4 * x.width), x.values(x.rows, x.width), x.ids() > 0),
        (),
        (),
        (0, 1),
    ),
    Case(
        "pair_logits",
        lambda x: (
            x.values(x.nodes, 2 * x.width),
            x.ids(),
            torch.stack((x.ids(), x.ids()), 1),
            x.values(x.width) / x.width,
            x.values(),
        ),
        (1, 2),
        (),
        (0, 3, 4),
    ),
    Case(
        "memory_read",
        lambda x: (*_memories(x), x.ids()),
        (3,),
        (0, 1, 2),
        function=memory.memory_read,
    ),
    Case(
        "memory_write",
        _memory_write,
        (4, 7, 8),
        (0, 1, 2, 3),
        times=(9,),
        function=memory.memory_write,
    ),
    Case(
        "adam_step",
        _adam,
        (),
        (0, 1, 2, 3),
        times=(6,),
        function=_adam_step,
        dtypes=(torch.float32, torch.float64),
    ),
    Case(
        "edge_profiles_advance",
        _profiles_advance,
        (2, 3, 6, 7),
        (0, 1),
        times=(4, 8),
        function=edge_profiles.edge_profiles_advance,
        dtypes=(torch.float32,),
        cpu_only=True,
    ),
    Case(
        "edge_profiles_delete",
        lambda x: (*_profiles(x), x.ids(), 0.0),
        (2,),
        (0, 1),
        function=edge_profiles.edge_profiles_delete,
        dtypes=(torch.float32,),
        cpu_only=True,
    ),
]


def copied(arguments, convert=lambda tensor: tensor):
    return tree_map_only(torch.Tensor, lambda a: convert(a.detach().clone()), list(arguments))


def outcome(case, function, arguments):
    """All that a call yields: its results, the state after it, and its gradients."""
    for position in case.gradient:
        arguments[position].requires_grad_()
    results = function(*arguments)
    results = [results] if torch.is_tensor(results) else list(results or ())
    gradients = []
    if case.gradient:
        flowing = results[:1] if case.name.endswith("attention") else results
        pulls = [(torch.arange(r.numel()) % 5 / 4 - 0.5).view(r.shape).to(r) for r in flowing]
        gradients = torch.autograd.grad(flowing, [arguments[p] for p in case.gradient], pulls)
    return [*results, *(arguments[position] for position in case.state), *gradients]
