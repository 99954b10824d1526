"""Ring reads, attention by reference, matches and the sparse step, against plain forms."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from dgnn_fast import nn, ops
from dgnn_fast.ops.ring import CODES, MATCHES, ring_match
from python_tests.ops.cases import Inputs, copied
from python_tests.ops.test_every_op import NativeCalls
from python_tests.reference import ring as reference

sizes = given(
    rows=st.integers(0, 12),
    width=st.sampled_from([1, 5, 17, 64, 131]),
    slots=st.sampled_from([0, 1, 4, 35]),
    seed=st.integers(0, 1000),
)


def attention_inputs(x, heads=2):
    ids, codes = x.below(x.nodes + 1, x.rows, x.slots) - 1, x.below(6, x.rows, x.slots)
    return x.values(x.nodes, x.width), ids, codes, x.values(x.slots, heads), x.values(6, heads)


def attention_outcome(function, arguments):
    learnt = [arguments[place].requires_grad_() for place in (0, 3, 4)]
    mixed, weights = function(*arguments)
    pull = torch.arange(mixed.numel()).view_as(mixed).to(mixed).sin()
    return mixed, weights, *(g.to_dense() for g in torch.autograd.grad(mixed, learnt, pull))


def check_attention(x, tolerance):
    arguments = attention_inputs(x)
    exact = copied(arguments, lambda a: a.double() if a.is_floating_point() else a)
    got = attention_outcome(ops.ring_attention, copied(arguments))
    wanted = attention_outcome(reference.ring_attention, exact)
    assert_close(got, wanted, atol=tolerance, rtol=tolerance, check_dtype=False)


@sizes
def test_attention_and_its_gradients(device, rows, width, slots, seed):
    dtype, tolerance = [(torch.float32, 1e-4), (torch.float64, 1e-10)][seed % 2]
    check_attention(Inputs(device, dtype, rows, width, slots=slots, seed=seed), tolerance)


@pytest.mark.sanitized
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_attention_with_more_slots_than_lanes(device, dtype, tolerance):
    check_attention(Inputs(device, dtype, rows=3, width=19, slots=35), tolerance)


@pytest.mark.cpu_kernels
def test_dropout_leaves_entries_out_as_the_seed_says(device):
    table, ids, *rest = attention_inputs(Inputs(device, rows=300, slots=20))
    first, again, other = (
        ops.ring_attention(table, ids.abs(), *rest, 0.3, seed) for seed in (1, 1, 2)
    )
    dropped = first[1][:, 0] == 0
    assert dropped.float().mean().item() == pytest.approx(0.3, abs=0.03)
    assert_close(first, reference.ring_attention(table, ids.abs().masked_fill(dropped, -1), *rest))
    assert torch.equal(first[0], again[0]) and not torch.equal(first[0], other[0])


def step_inputs(x):
    squares = x.values(x.nodes).clamp(min=0)
    ids, weights = x.below(x.nodes + 1, x.rows, x.slots) - 1, x.values(x.rows, x.slots)
    return x.values(x.nodes, x.width), squares, ids, x.values(x.rows, x.width), weights, 0.1, 0.25


def check_step(x):
    got, wanted = (copied(step_inputs(Inputs(**vars(x)))) for _ in range(2))
    ops.sparse_adagrad(*got)
    reference.sparse_adagrad(*wanted)
    assert_close(got[:2], wanted[:2], atol=1e-4, rtol=1e-4)


@sizes
def test_sparse_step(device, rows, width, slots, seed):
    check_step(Inputs(device, torch.float32, rows, width, slots=slots, seed=seed))


@pytest.mark.sanitized
def test_sparse_step_on_hubs(device):
    check_step(Inputs(device, rows=20, width=37, nodes=2, slots=4))


def test_a_row_starts_from_noise_that_only_its_id_and_the_seed_decide(device):
    def started(ids, seed):
        table, squares = torch.zeros(5, 200, device=device), torch.zeros(5, device=device)
        for _ in range(2):
            grads = table.new_zeros(len(ids), 200)
            ops.sparse_adagrad(
                table, squares, torch.tensor(ids, device=device), grads, noise=0.5, seed=seed
            )
        return table

    table = started([1, 3], 0)
    assert torch.equal(table[3], started([3, 3, 4], 0)[3])
    assert not torch.equal(table[3], started([3], 1)[3]) and not table[[0, 2, 4]].any()
    assert 0.45 < table.abs().max() <= 0.5 and abs(table.mean()) < 0.03


def stream(x, count):
    return (
        x.below(x.nodes, count),
        x.below(x.nodes, count),
        x.below(3, count).cumsum(0).double() ** 2,
    )


def half_pushed(x, count=30):
    """A ring that holds the first half of some events, the other half, and all as a list."""
    events, ring = stream(x, count), nn.FreshRing(x.nodes, x.slots, 0.7).to(x.device)
    ring.push(*(column[: count // 2] for column in events))
    listed = list(zip(*(column.tolist() for column in events), strict=True))
    return ring, tuple(column[count // 2 :] for column in events), listed


def check_read(x, by_row):
    ring, batch, events = half_pushed(x)
    nodes, time = x.below(x.nodes, 15), batch[2] + (0 if by_row else x.below(2, 15))
    found = (part.tolist() for part in ring.read_fresh(nodes, time, batch, by_row))
    for row, (ids, codes, latest) in enumerate(zip(*found, strict=True)):
        node, now = nodes[row].item(), time[row].item()
        visible = row if by_row else int((batch[2] < now).sum())
        entries, wanted = reference.ring(events[: 15 + visible], node, x.slots, now, 0.7)
        assert ids == [entry[0] for entry in entries] + [-1] * (x.slots - len(entries))
        assert codes[: len(entries)] == wanted
        for end in (0, 1):
            own = [i for i in range(visible) if events[15 + i][end] == node]
            assert latest[end] == max(own, default=-1) or (x.slots < 30 and latest[end] == -1)


@given(slots=st.sampled_from([0, 1, 4, 35]), seed=st.integers(0, 1000), by_row=st.booleans())
def test_a_fresh_read_is_the_ring_of_all_earlier_events(device, slots, seed, by_row):
    check_read(Inputs(device, slots=slots, seed=seed), by_row)


def match_inputs(x):
    ring, batch, events = half_pushed(x)
    vectors, (mail, _, count) = x.values(x.nodes, x.width), x.mailbox()
    nodes, time = x.ids(), batch[2][x.below(15, x.rows)] + 1
    ids, codes, _ = ring.read_fresh(nodes, time, batch)
    attended = ops.ring_attention(vectors, ids, codes, x.values(x.slots, 3), x.values(CODES, 3))
    state = vectors, mail, count, x.values(x.width), batch[2].new_tensor(events[14][2])
    sources = nodes, time, ids, codes, *attended
    return (*ring.with_batch(batch), *state, *sources, x.below(x.nodes, x.rows, 3), None), events


@pytest.mark.sanitized
@pytest.mark.parametrize(("slots", "width", "seed"), [(4, 5, 0), (35, 70, 1), (1, 1, 2)])
def test_matches(device, slots, width, seed):
    check_read(Inputs(device, slots=slots, seed=seed), by_row=False)
    x = Inputs(device, rows=5, slots=slots, width=width, seed=seed)
    arguments, events = match_inputs(x)
    vectors, mail, count, usual, _, nodes, time, ids, _, mixed, weights, candidates = arguments[
        9:-1
    ]
    found = ring_match(*arguments)
    for row, column in torch.cartesian_prod(torch.arange(5), torch.arange(3)).tolist():
        src, dst, now = nodes[row].item(), candidates[row, column].item(), time[row].item()
        seen = events[:15] + [event for event in events[15:] if event[2] < now]
        own, own_codes = reference.ring(seen, src, slots, now, 0.7)
        other, _ = reference.ring(seen, dst, slots, now, 0.7)
        places = [place for place, entry in enumerate(own) if entry[0] == dst]
        back = [place for place, entry in enumerate(other) if entry[0] == src]
        ages = [math.log2(1 + (now - entry[2]) / 0.7) for entry in other] + [24] * 32
        mails, mask = ops.mailbox_read(mail, count, candidates[row, column][None])
        taste = ops.mailbox_read(mail, count, nodes[row][None])[0][0].sum(0)
        taste /= taste.norm() + 1e-3
        embedding, mails = mixed[row, 0], mails[mask]
        products = mails @ embedding / (embedding.norm() + 1e-3) if len(mails) else torch.zeros(1)
        sent, received = sum(own[place][1] for place in places), [not entry[1] for entry in other]
        wanted = [
            *(mixed[row] @ vectors[dst]),
            vectors[src] @ vectors[dst],
            embedding.norm(),
            vectors[dst].norm(),
            embedding @ vectors[dst] / (embedding.norm() + 1e-3) / (vectors[dst].norm() + 1e-3),
            *(products.mean(), products.max(), products[0]),
            (mails @ vectors[src]).sum() / max(len(mails), 1),
            *((mails @ taste).sum() / max(len(mails), 1), taste @ vectors[dst]),
            weights[row, 0][ids[row] == dst].sum().sqrt(),
            *(math.log2(1 + sent), math.log2(1 + len(places) - sent)),
            *((1 / (1 + places[0]), own_codes[places[0]] // 2) if places else (0, 24)),
            *(own_codes[place] // 2 if place < len(own) else 24 for place in (0, 3, 15)),
            bool(own and own[0][1]),
            embedding @ usual,
            math.log2(1 + sum(event[:2].count(src) for event in events[:15])),
            math.log2(1 + (now - seen[-1][2]) / 0.7),
            *(ages[2**power - 1] for power in range(6)),
            ages[received.index(True)] if any(received) else 24,
            *(sum(received) / max(len(other), 1), len(other) / slots),
            math.log2(1 + sum(event[:2].count(dst) for event in seen)),
            math.log2(1 + len(back)),
            *((1 / (1 + back[0]), ages[back[0]]) if back else (0, 24)),
            src == dst,
        ]
        got = dict(zip(MATCHES, found[row, column].tolist(), strict=True))
        assert got == pytest.approx(dict(zip(MATCHES, map(float, wanted), strict=True)), abs=0.01)
    rows = torch.tensor([4, 4, 0], device=device)
    assert torch.equal(ring_match(*arguments[:-2], candidates[rows], rows), found[rows])


def read_inputs(x):
    ring, batch, _ = half_pushed(x)
    return *ring.with_batch(batch), x.ids(), batch[2][: x.rows], False


CALLS = {
    "ring_attention": (ops.ring_attention, attention_inputs, (1, 2)),
    "sparse_adagrad": (ops.sparse_adagrad, step_inputs, (2,)),
    "ring_read": (ops.ring.ring_read, read_inputs, (5, 6, 9)),
    "ring_match": (ring_match, lambda x: match_inputs(x)[0], (5, 6, 14, 20)),
}
every_op = pytest.mark.parametrize("name", CALLS)


@every_op
@pytest.mark.sanitized
@pytest.mark.parametrize("bad", [-2, 2**40])
def test_bad_index_raises_and_changes_nothing(name, device, bad):
    op, make, indices = CALLS[name]
    for position in indices:
        arguments = copied(make(Inputs(device)))
        arguments[position].view(-1)[-1] = bad
        before = copied(arguments)
        with pytest.raises(IndexError, match=f"{name}: .* holds {bad} at position"):
            op(*arguments)
            ops.check_indices(device)
        assert_close(arguments[:2], before[:2], atol=0, rtol=0)


@every_op
def test_bad_shape_or_dtype_raises(name, device):
    op, make, _ = CALLS[name]
    good = make(Inputs(device))
    for position in (p for p, argument in enumerate(good) if torch.is_tensor(argument)):
        for spoilt in (good[position][None, None], good[position].to(torch.int16)):
            with pytest.raises(ValueError, match=f"{name}: "):
                op(*good[:position], spoilt, *good[position + 1 :])


@every_op
@pytest.mark.cpu_kernels
def test_opcheck_and_the_same_bits_on_any_threads(name, device):
    op, make, _ = CALLS[name]
    with NativeCalls() as seen:
        op(*(arguments := make(Inputs(device))))
    torch.library.opcheck(seen.calls[-1][0], tuple(seen.calls[-1][1]))
    rows = 15 if name == "ring_read" else 2000
    arguments = make(Inputs(device, rows=rows, nodes=500, width=37, slots=10))
    before, outcomes = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            outcomes.append((op(*(given_now := copied(arguments))), given_now[0]))
    finally:
        torch.set_num_threads(before)
    assert_close(*outcomes, atol=0, rtol=0)
