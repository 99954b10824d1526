"""What is particular to one op."""

import os
import subprocess
import sys
from collections import deque

import pytest
import torch
from torch.testing import assert_close

from dgnn_fast import nn, ops
from dgnn_fast.models import APAN, DGNNMN, TGN
from dgnn_fast.training.optimizer import FlatAdam
from python_tests.ops.cases import Inputs
from python_tests.reference import ops as reference
from python_tests.reference.dgnn_mn import list_paths


def test_mailbox_is_a_queue_read_newest_first(device):
    x = Inputs(device, rows=12, hub=True)
    box = nn.Mailbox(x.nodes, x.slots, x.width).to(device)
    queues = [deque(maxlen=x.slots) for _ in range(x.nodes)]
    for _ in range(2):
        nodes, mail, t = x.ids(), x.values(x.rows, x.width), x.times(x.rows)
        box.push(nodes, mail, t)
        for node, row, time in zip(nodes.tolist(), mail.tolist(), t.tolist(), strict=True):
            queues[node].appendleft((row, time))
    everyone = torch.arange(x.nodes, device=device)
    (mails, mask), times = box.read(everyone), box.read_times(everyone)
    for node, queue in enumerate(queues):
        assert mails[node][mask[node]].tolist() == [row for row, _ in queue]
        assert times[node].tolist() == [t for _, t in queue] + [0] * (x.slots - len(queue))


@pytest.mark.parametrize(("hops", "size"), [(0, 2), (1, 2), (2, 3), (5, 2), (2, 0)])
def test_propagate_is_the_mean_over_listed_paths(device, hops, size):
    x = Inputs(device, torch.float64, rows=6, nodes=9)
    box = nn.Mailbox(x.nodes, 2, x.width).to(device, x.dtype)
    ring = nn.RecentNeighbors(x.nodes, size).to(device)
    ring.push(x.ids(), x.ids(), x.times(x.rows))
    everyone = torch.arange(x.nodes, device=device)
    rings = [[n for n in row if n >= 0] for row in ring.read(everyone)[0].tolist()]
    src, dst, mail, t = x.ids(), x.ids(), x.values(x.rows, x.width), x.times(x.rows)
    box.propagate(ring, src, dst, mail, t, hops, decay=0.7)

    wanted = list_paths(rings, src.tolist(), dst.tolist(), mail, t.tolist(), hops, decay=0.7)
    assert box.count.tolist() == [int(node in wanted) for node in range(x.nodes)]
    for node, (mean, newest) in wanted.items():
        assert_close(box.mail[node, 0], mean)
        assert box.mail_time[node, 0] == newest


@pytest.mark.parametrize("hops", [0, 2])
def test_a_share_writes_its_own_nodes_as_the_whole_would_and_no_others(device, hops):
    x = Inputs(device, rows=12, nodes=20)
    ring, memory = nn.RecentNeighbors(x.nodes, 3).to(device), nn.Memory(x.nodes, 5).to(device)
    ring.push(x.ids(), x.ids(), x.times(x.rows))
    src, dst, mail, t = x.ids(), x.ids(), x.values(x.rows, x.width), x.times(x.rows)
    everyone = torch.arange(x.nodes, device=device)
    recalled = everyone, x.values(x.nodes, 5), x.values(x.nodes, 5)

    def state(share):
        box = nn.Mailbox(x.nodes, 2, x.width).to(device)
        box.propagate(ring, src, dst, mail, t, hops, share=share)
        memory.reset()
        memory.write(recalled, src, dst, t, share=share)
        return [rows.clone() for rows in (*box.rows(), *memory.rows())]

    for part in range(3):
        own = everyone % 3 == part
        for shared, whole in zip(state((part, 3)), state((0, 1)), strict=True):
            assert torch.equal(shared[own], whole[own]) and not shared[~own].any()
    with pytest.raises(ValueError, match="part must be"):
        state((3, 3))


@pytest.mark.cpu_kernels
def test_very_many_hops_stay_finite_or_are_refused(device):
    x = Inputs(device, rows=60, nodes=5)
    box, ring = nn.Mailbox(5, 1, 2).to(device), nn.RecentNeighbors(5, 10).to(device)
    events = x.ids(), x.ids()
    ring.push(*events, x.times(60))
    box.propagate(ring, *events, torch.ones(60, 2, device=device), x.times(60), hops=200)
    assert_close(box.mail, torch.ones_like(box.mail), atol=1e-4, rtol=0)
    with pytest.raises(ValueError, match="more paths"):
        box.propagate(ring, *events, x.values(60, 2), x.times(60), hops=10**9)


@pytest.mark.sanitized
def test_deleted_edges_and_nodes_leave_the_rings(device):
    def ids(*values):
        return torch.tensor(values, device=device)

    ring = nn.RecentNeighbors(4, 4).to(device)
    ring.push(ids(0, 0, 1, 0), ids(1, 2, 0, 3), ids(1, 2, 3, 4))
    ring.delete_edges(ids(1), ids(0))
    ring.delete_nodes(ids(2, 2), ids(4, 4))
    assert ring.read(ids(0, 1, 2))[0].tolist() == [[3, -1, -1, -1], [-1] * 4, [-1] * 4]
    ring.push(ids(2), ids(0), ids(5))
    assert ring.read(ids(0, 2))[0].tolist() == [[2, 3, -1, -1], [0, -1, -1, -1]]


@pytest.mark.sanitized
def test_damaged_ring_is_not_trusted(device):
    x = Inputs(device)
    box, ring = nn.Mailbox(7, 3, 5).to(device), nn.RecentNeighbors(7, 3).to(device)
    ring.neighbors.fill_(99)
    with pytest.raises(IndexError, match="neighbors holds 99"):
        box.propagate(ring, x.ids(), x.ids(), x.values(9, 5), x.times(9))
        ops.check_indices(device)
    assert not box.count.any()
    with pytest.raises(IndexError, match="neighbors holds 99"):
        ring.read(x.ids())
        ops.check_indices(device)


def test_absurd_hops_end_at_once(device):
    x = Inputs(device, rows=1)
    box, ring = nn.Mailbox(7, 1, 5).to(device), nn.RecentNeighbors(7, 1).to(device)
    chain = torch.arange(4, device=device)
    ring.push(chain[:-1], chain[1:], chain[1:])
    assert ring.reach(chain[:1].repeat(2), 10**12).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="hops must be at most"):
        box.propagate(ring, x.ids(), x.ids(), x.values(1, 5), x.times(1), hops=10**12)


def test_states_that_share_memory_are_refused(device):
    x = Inputs(device, time_dtype=torch.int64)
    ids, _ = x.rings()
    with pytest.raises(ValueError, match="neighbor_time shares memory with neighbors"):
        ops.neighbors_push(ids, ids, x.full_counts(), x.ids(), x.ids(), x.times(9))


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("kind", [DGNNMN, TGN, APAN])
def test_a_model_is_unchanged_by_a_nan_time(kind):
    model, ids = kind(4, width=8).eval(), torch.arange(2)
    model.observe(ids, ids + 1, ids.double(), torch.empty(2, 0))
    before = {name: value.clone() for name, value in model.state_dict().items()}
    with pytest.raises(ValueError, match="not a finite number"):
        model.observe(ids, ids + 2, ids.double() * torch.nan, torch.empty(2, 0))
    with pytest.raises(ValueError, match="not a finite number"):
        model.delete_nodes(ids, ids.double() * torch.nan)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    before["neighbors.neighbor_time"][0] = torch.nan
    with pytest.raises(RuntimeError, match="damaged"):
        model.load_state_dict(before)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("damage", ["looped chains", "negative size", "no time scale"])
def test_damaged_pair_history_raises(damage):
    history, nodes = nn.PairHistory(20), torch.arange(20)
    history.update(nodes, nodes.roll(1), nodes)
    if damage == "looped chains":
        history.pairs.view(torch.int32)[1:, 3] = torch.arange(1, len(history.pairs))
    else:
        history.header[5 if damage == "negative size" else 6] = -1
    with pytest.raises(RuntimeError, match="damaged"):
        history(nodes[:5], nodes.repeat(5, 1), nodes[:5] + 60)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize(("rows", "width"), [(1_000_000, 1), (200_000, 20)])
def test_very_long_sums_do_not_drift(device, rows, width):
    tenths = torch.full((rows, width), 0.1, device=device)
    mean = ops.segment_mean(tenths, torch.zeros(rows, dtype=torch.int64, device=device), 1)
    assert_close(mean, tenths[:1], rtol=2e-5, atol=0)
    unit = ops.unit_rows(tenths.view(1, -1))
    assert unit[0, 0].item() == pytest.approx((rows * width) ** -0.5, rel=2e-5)


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_hub_of_several_runs_is_summed_whole(device, dtype):
    values = torch.rand(4500, 2, device=device).to(dtype)
    mean = ops.segment_mean(values, torch.zeros(4500, dtype=torch.int64, device=device), 1)
    assert_close(mean[0], values.double().mean(0).to(dtype))


@pytest.mark.sanitized
def test_attention_dropout_has_the_right_value_and_gradient(device):
    x = Inputs(device, torch.float64, rows=4, slots=6)
    (mail, _, count), query = x.mailbox(), x.values(4, 2, x.width).requires_grad_()
    rest = mail, count, x.ids(), x.values(x.slots, x.width), 0.3
    got, weights = ops.mailbox_attention(query, *rest, dropout=0.25)
    want, _ = reference.mailbox_attention(query, *rest, kept=(weights > 0).double() / 0.75)
    assert_close(got, want)
    assert_close(*(torch.autograd.grad(out.square().sum(), query) for out in (got, want)))


@pytest.mark.cpu_kernels
def test_attention_dropout_follows_the_rate_and_the_seed(device):
    x = Inputs(device, rows=2000, slots=10)
    arguments = x.values(2000, 2, 5), x.mailbox()[0], x.full_counts(), x.ids()

    def dropped(seed):
        torch.manual_seed(seed)
        return ops.mailbox_attention(*arguments, dropout=0.25)[1] == 0

    assert dropped(1).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert torch.equal(dropped(1), dropped(1))
    assert (dropped(1) & dropped(2)).float().mean().item() == pytest.approx(1 / 16, abs=0.01)


@pytest.mark.parametrize("push", [ops.mailbox_push, torch.ops.dgnn_fast.mailbox_push])
def test_writing_a_mailbox_before_its_backward_pass_raises(device, push):
    x = Inputs(device, rows=2)
    mail, mail_time, count = x.mailbox()
    out, _ = ops.mailbox_attention(x.values(2, 1, 5).requires_grad_(), mail, count, x.ids())
    push(mail, mail_time, count, x.ids(), x.values(2, 5).requires_grad_(), x.times(2))
    assert not mail.requires_grad
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_float32_times_are_refused(device):
    x = Inputs(device)
    with pytest.raises(ValueError, match="t must have dtype Double"):
        nn.RecentNeighbors(7, 3).to(device).push(x.ids(), x.ids(), x.times(9).float())


def test_segment_mean_takes_any_trailing_shape(device):
    index = torch.tensor([2, 0, 2], device=device)
    values = torch.tensor([1.0, 5.0, 2.0], device=device)
    assert ops.segment_mean(values, index, 3).tolist() == [5, 0, 1.5]
    assert ops.segment_mean(values.view(3, 1, 1).expand(3, 2, 4), index, 3)[2].eq(1.5).all()


@pytest.mark.sanitized
@pytest.mark.parametrize("trim", [False, True])
def test_distinct(device, trim):
    ids = Inputs(device, rows=50, nodes=20).ids()
    found, rows = ops.distinct(ids, 20, trim)
    assert torch.equal(found[rows], ids)
    assert rows.max() + 1 == len(ids.unique())
    assert found[rows.max() + 1 :].eq(ids[0]).all()


@pytest.mark.sanitized
def test_memory_keeps_the_mean_raw_message(device):
    x = Inputs(device, rows=40, hub=True)
    memory = nn.Memory(x.nodes, 5, edge_dim=2).to(device)
    everyone = torch.arange(x.nodes, device=device)
    memory.observe(everyone, everyone, torch.full_like(everyone, 10**9), x.values(x.nodes, 2))
    src, dst, features = x.ids(), x.ids(), x.values(40, 2)
    gaps = x.below(10**8, 40)
    before = memory(everyone).hidden.detach()
    memory.observe(src, dst, 10**9 + gaps, features)

    own, other = torch.cat((src, dst)), torch.cat((dst, src))
    shared = torch.cat((memory.time_encoder(gaps), features), 1).repeat(2, 1)
    raw = torch.cat((before[own], before[other], shared), 1)
    assert_close(memory.message[own], reference.segment_mean(raw, own, x.nodes)[own])


def test_a_bad_node_leaves_the_memory_alone(device):
    memory, nodes = nn.Memory(3, 4).to(device), torch.tensor([0, 3], device=device)
    with pytest.raises(IndexError, match="holds 3"):
        memory.observe(nodes[:1], nodes[1:], nodes[:1])
        ops.check_indices(device)
    assert not memory.active.any()


@pytest.mark.sanitized
def test_flat_adam_matches_torch(device):
    ours = [torch.randn(shape, device=device).requires_grad_() for shape in [(30, 21), ()]]
    theirs = [weight.detach().clone().requires_grad_() for weight in ours]
    flat, stock = FlatAdam(ours, 0.01, 0.5), torch.optim.AdamW(theirs, 0.01, weight_decay=0.5)
    for _ in range(4):
        flat.step((ours[0] * ours[1]).sin().sum())
        stock.zero_grad()
        (theirs[0] * theirs[1]).sin().sum().backward()
        stock.step()
    assert_close(ours, theirs)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize(("rows", "outputs"), [(160, 100), (803, 67), (19, 530), (7, 100)])
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(("by_input", "own"), [(False, 50), (True, 50), (True, 3), (False, 601)])
def test_linear_matches_torch(device, rows, outputs, relu, by_input, own):
    x = Inputs(device)
    leaves = x.values(rows, own), x.values(outputs, own + 50) / 20, x.values(outputs)
    given, weight, bias = (leaf.requires_grad_() for leaf in leaves)
    constant, pull = x.values(rows, 61)[:, 3:53], x.values(rows, outputs)
    got = ops.linear(given, weight.T if by_input else weight, bias, relu, constant, by_input)
    want = torch.cat((given, constant), 1) @ weight.T + bias
    want = want.relu() if relu else want
    assert_close(got, want)
    gradients = (torch.autograd.grad(out, leaves, pull) for out in (got, want))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("level", ["default", "avx2"])
def test_lower_vector_levels_match_the_reference(level):
    script = (
        "from python_tests.ops.test_every_op import *\n"
        "assert ops.build_info()['vector_level'] != 'avx512'\n"
        "for case in CASES: assert_matches_reference(case, Inputs('cpu', width=133))"
    )
    subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "ATEN_CPU_CAPABILITY": level}, check=True
    )
