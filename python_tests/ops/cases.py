"""Seeded inputs for every stream op, so that one set of tests can run over all of them."""

from dataclasses import dataclass
from functools import cached_property

import torch

from dgnn_fast import ops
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


@dataclass
class Case:
    """`state` and `indices` are positions among the arguments, as are those with a `gradient`."""

    name: str
    make: object
    indices: tuple
    state: tuple = ()
    gradient: tuple = ()

    def __str__(self):
        return self.name

    @property
    def op(self):
        return getattr(ops, self.name)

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
    ),
    Case("mailbox_read", _readable, (2,), (0, 1)),
    Case(
        "neighbors_push",
        lambda x: (*x.rings(), x.full_counts(), x.ids(), x.ids(), x.times(x.rows)),
        (3, 4),
        (0, 1, 2),
    ),
    Case(
        "neighbors_read",
        lambda x: (*x.rings(), x.full_counts(), x.times(x.nodes), x.ids()),
        (4,),
        (0, 1, 2, 3),
    ),
    Case("propagate", _propagate, (6, 7), (0, 1, 2, 3, 4, 5)),
    Case(
        "mailbox_attention",
        lambda x: (x.values(x.rows, 2, x.width), *_readable(x), x.width**-0.5),
        (3,),
        (1, 2),
        (0,),
    ),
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
]


def copied(arguments, convert=lambda tensor: tensor):
    return [convert(a.detach().clone()) if torch.is_tensor(a) else a for a in arguments]


def outcome(case, function, arguments):
    """All that a call yields: its results, the state after it, and its gradients."""
    for position in case.gradient:
        arguments[position].requires_grad_()
    results = function(*arguments)
    results = [results] if torch.is_tensor(results) else list(results or ())
    gradients = []
    if case.gradient:
        flowing = results[:1] if case.name == "mailbox_attention" else results
        pulls = [(torch.arange(r.numel()) % 5 / 4 - 0.5).view(r.shape).to(r) for r in flowing]
        gradients = torch.autograd.grad(flowing, [arguments[p] for p in case.gradient], pulls)
    return [*results, *(arguments[position] for position in case.state), *gradients]
