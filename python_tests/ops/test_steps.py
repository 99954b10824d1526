"""What a captured step and the models rely on in the ops. The host build runs these too."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from dgnn_fast import ops
from dgnn_fast.models import APAN, DGNNMN, TGN
from dgnn_fast.ops.segment import padded_batch, put_rows, take_rows
from dgnn_fast.training.optimizer import FlatAdam
from dgnn_fast.training.stream.step import PaddedSteps, Rows, Span, Steps
from python_tests.ops.cases import Inputs

every_network = pytest.mark.parametrize("kind", [DGNNMN, TGN, APAN])


def network_of(kind, device):
    torch.manual_seed(0)
    return kind(8, 2, torch.randn(8, 3), width=4, neighbors=2, dropout=0.0).to(device)


def chunk_of(x):
    time = torch.arange(x.rows, dtype=torch.float64, device=x.device)
    candidates = torch.stack((x.ids(), x.ids()), 1)
    return Rows(x.ids(), candidates, time, x.values(x.rows, 2), x.values(x.rows, 2))


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("rows", "bound"),
    [(1, 1), (300, 9), (8192, 50), (2100, 1 << 21), (8193, 50)],
    ids=["one", "a block", "a full block", "wide keys", "too many for a block"],
)
def test_each_way_of_grouping_keeps_the_order_of_rows(device, rows, bound):
    index = Inputs(device).below(min(bound, 50), rows) * max(bound // 50, 1)
    table = torch.full((bound,), -1, device=device)
    put_rows(table, index, torch.arange(rows, device=device))
    last = dict(zip(index.tolist(), range(rows), strict=True))
    assert table[list(last)].tolist() == list(last.values()) and (table >= 0).sum() == len(last)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.int32, torch.int64])
def test_rows_of_any_dtype_and_shape_are_copied_exactly(device, dtype):
    bits = np.random.default_rng(0).integers(-(2**63), 2**63, (5, 2, 3))
    table, index = torch.tensor(bits, device=device).to(dtype), torch.tensor([3, 0], device=device)
    wanted = table[[0, 1, 2, 0, 4]].index_copy_(0, index[1:], table[3:4])
    put_rows(table, index, take_rows(table, index.flip(0)))
    assert torch.equal(table, wanted)


@pytest.mark.sanitized
@pytest.mark.parametrize(("cursor", "real"), [(0, [2, 3, 4]), (1, []), (2, []), (3, []), (-1, [])])
def test_a_padded_batch_is_its_span_and_never_leaves_the_chunk(device, cursor, real):
    chunk, spans = chunk_of(Inputs(device)), torch.tensor([[2, 3], [7, 2], [-1, 2]], device=device)
    *columns, dst, weight, rows = padded_batch(*chunk, spans, spans.new_tensor(cursor), 5)
    wanted = real + [8] * (5 - len(real))
    assert rows.tolist() == wanted and torch.equal(dst, chunk.candidates[wanted, 0])
    assert_close(columns, [column[wanted] for column in chunk])
    assert weight[:, 0].tolist() == pytest.approx([1 / 6] * len(real) + [0] * (5 - len(real)))


@every_network
@pytest.mark.sanitized
def test_checked_and_padded_steps_match_plain_ones(device, kind):
    def trained(steps, *sizes):
        network, chunk = network_of(kind, device), chunk_of(Inputs(device, rows=8))
        steps = steps(network, FlatAdam(network.parameters(), 1e-3), "float32", *sizes)
        logits = steps.run(chunk, [Span(0, 3, True, True), Span(3, 8, True, True)])
        ops.check_indices(device)
        state = [rows[:7] for part in network.states() for rows in part.rows()]
        return logits, steps.optimizer.mean, state

    assert_close(trained(PaddedSteps, 6, 8, 2), trained(Steps), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("column", "bad"), [("src", -1), ("candidates", 7), ("candidates", 99), ("time", torch.nan)]
)
def test_a_bad_event_is_refused_ahead_of_the_steps(device, column, bad):
    network, chunk = network_of(DGNNMN, device), chunk_of(Inputs(device))
    steps = PaddedSteps(network, FlatAdam(network.parameters(), 0.1), "float32", 4, 9, 2)
    getattr(chunk, column).view(-1)[-1] = bad
    with pytest.raises((IndexError, ValueError), match="the events"):
        steps.run(chunk, [Span(0, 4, True, True), Span(4, 9, True, True)])
    assert steps.optimizer.steps == 0


@every_network
@pytest.mark.parametrize("bad", [-1, 8])
def test_a_bad_node_never_reaches_a_torch_op(device, kind, bad):
    """On CUDA that would be a device-side assert, which ends the use of the GPU."""
    network, x = network_of(kind, device), Inputs(device, rows=2)
    good, nodes, t = x.ids(), torch.tensor([1, bad], device=device), x.times(2)
    for call in (
        lambda: network(good, nodes[:, None])[0].sum().backward(),
        lambda: network.embed(nodes),
        lambda: network.observe(good, nodes, t, x.values(2, 2)),
        lambda: network.update_nodes(nodes, x.values(2, 3), t),
        lambda: network.delete_nodes(nodes, t),
        lambda: (network.message if kind is TGN else network.mailbox).read_times(nodes),
    ):
        with pytest.raises(IndexError, match=f"holds {bad} at position"):
            call()
            ops.check_indices(device)
