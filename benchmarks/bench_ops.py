"""Each op, with its gradient where it has one, beside every stock form of it.

`-k "not compiled"` leaves out the forms under torch.compile, which take minutes to build.
"""

from functools import cache, lru_cache

import pytest
import torch

from benchmarks.stock_forms import OTHER_FORMS
from python_tests.ops.cases import CASES, Inputs

OPS = (
    "segment_mean",
    "mailbox_push",
    "mailbox_read",
    "neighbors_push",
    "propagate",
    "mailbox_attention",
)
CHOSEN = {case.name: case for case in CASES if case.name in OPS}
NODES, SLOTS = 10_000, 10


def forms(name):
    stock = {"reference": CHOSEN[name].reference}
    stock |= {form.__name__: form for form in OTHER_FORMS.get(name, ())}
    return {"dgnn_fast": CHOSEN[name].op} | stock


@cache
def function(name, system):
    form, _, mode = system.partition(", ")
    return torch.compile(forms(name)[form], dynamic=True) if mode else forms(name)[form]


@lru_cache(maxsize=1)
def arguments_of(name, device, rows, width, hub):
    """Full mailboxes and rings. Messages are averaged into as many segments as half the rows."""
    nodes = rows // 2 if name == "segment_mean" else NODES
    inputs = Inputs(device, torch.float32, rows, width, nodes, SLOTS, hub)
    arguments = list(CHOSEN[name].make(inputs))
    for position in CHOSEN[name].state:
        if arguments[position].shape == (nodes,) and arguments[position].dtype == torch.int64:
            arguments[position] += SLOTS
    if name == "propagate":
        arguments[5].fill_(-torch.inf)  # no node is deleted
        arguments[-1] = 1.0  # no decay, as in the paper
    for position in CHOSEN[name].gradient:
        arguments[position].requires_grad_()
    return arguments


def call_of(name, system, arguments):
    op, leaves = function(name, system), [arguments[p] for p in CHOSEN[name].gradient]
    if not leaves:
        return lambda: op(*arguments)

    def output():
        result = op(*arguments)
        return result if torch.is_tensor(result) else result[0]

    pull = torch.randn_like(output())
    return lambda: torch.autograd.grad(output(), leaves, pull)


CELLS = [
    (name, rows, width, hub, system)
    for name in OPS
    for rows in (200, 20_000)
    for width in ((100,) if name == "neighbors_push" else (16, 100, 512))
    for hub in (False, True)
    for form in forms(name)
    for system in ([form] if form == "dgnn_fast" else [form, f"{form}, compiled"])
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.benchmark(max_time=0.15, min_rounds=5, warmup=True, warmup_iterations=2)
@pytest.mark.parametrize(("name", "rows", "width", "hub", "system"), CELLS)
def test_op(benchmark, finished, device, name, rows, width, hub, system):
    if "pyg" in system:
        pytest.importorskip("torch_geometric")
    row, column = f"`{name}`, {rows:,}", f"{width}, {'hub' if hub else 'uniform'}"
    benchmark.group = f"ops: {row}; {column}"
    benchmark.extra_info.update(system=system, row=row, column=column)
    call = finished(call_of(name, system, arguments_of(name, device, rows, width, hub)))
    call()
    benchmark(call)


@pytest.mark.parametrize("system", ["dgnn_fast", "a copy of as many bytes"])
@pytest.mark.parametrize(
    "name", ["segment_mean", "mailbox_push", "mailbox_read", "mailbox_attention"]
)
def test_bandwidth(benchmark, finished, device, name, system):
    """Forward only, on distinct nodes, so that the bytes an op must move are known."""
    rows, width = (400_000 if device.type == "cuda" else 50_000), 128
    arguments = list(CHOSEN[name].make(Inputs(device, torch.float32, rows, width, rows, SLOTS)))
    arguments[CHOSEN[name].indices[0]] = torch.randperm(rows, device=device)
    if name in ("mailbox_read", "mailbox_attention"):
        arguments[CHOSEN[name].state[1]].fill_(SLOTS)
    moved = {"mailbox_read": 2 * SLOTS, "mailbox_attention": SLOTS + 4}.get(name, 2) * rows * width
    source = torch.ones(moved // 2, device=device)
    benchmark.group, benchmark.extra_info["system"] = f"bandwidth: `{name}`", system
    call = source.clone if system != "dgnn_fast" else lambda: CHOSEN[name].op(*arguments)
    benchmark.pedantic(finished(call), rounds=7, warmup_rounds=2)
