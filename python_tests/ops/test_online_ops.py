"""The ops of the default network's learning step."""

import pytest
import torch
from torch.testing import assert_close

from dgnn_fast import nn
from dgnn_fast.ops.online import replay_examples, softmax_gradients
from python_tests.ops.cases import Inputs, copied
from python_tests.ops.test_every_op import NativeCalls

pytestmark = pytest.mark.sanitized
ROOM, SLOTS, NEGATIVES = 40, 35, 12


@pytest.mark.parametrize(("count", "negatives", "width"), [(5, 7, 6), (20, 40, 37), (0, 3, 2)])
def test_the_gradients_are_those_of_a_sampled_softmax(device, count, negatives, width):
    x = Inputs(device)
    given = [x.values(n, width) / width**0.5 for n in (count, count + negatives)]
    ids = x.below(4, count + negatives) - 1
    embeddings, rows = (part.double().requires_grad_() for part in given)
    scaled, own = 2 * embeddings, rows[:count]
    logits = torch.cat(((scaled * own).sum(1, keepdim=True), scaled @ rows[count:].T), 1)
    losses = 0.03 / 2 * (scaled.square() + own.square()).sum(1) - logits.log_softmax(1)[:, 0]
    wanted = torch.autograd.grad(losses[ids[:count] >= 0].sum(), (embeddings, rows))
    assert_close(softmax_gradients(*given, ids, 2, 0.03), [part.float() for part in wanted])


def empty_store(device):
    kinds = ((SLOTS,), torch.int32), ((SLOTS,), torch.uint8), ((2,), torch.float32), ((), int)
    columns = [torch.zeros(ROOM, *shape, dtype=dtype, device=device) for shape, dtype in kinds]
    return [*columns, torch.zeros((), dtype=torch.int64, device=device)]


def batch_of(x, first, count, repeats):
    """Destinations count up from `first`. Those of `repeats` are among the latest partners."""
    dst = torch.arange(first, first + count, device=x.device)
    ids = x.below(50, count, SLOTS) - 1
    ids[repeats, 1], ids[:, 2] = dst[repeats], dst
    return ids, x.below(48, count, SLOTS), x.values(count, 2), dst


def test_new_examples_are_stored_and_older_ones_replayed(device):
    x, store, known = Inputs(device), empty_store(device), {}
    for step, repeats in enumerate([list(range(9)), [], [1, 4], list(range(8)), *[[0]] * 5]):
        batch = batch_of(x, 100 + 9 * step, 9, repeats)
        *examples, scored, rows, is_new = replay_examples(
            *store, *batch, 2, 18, 6, NEGATIVES, 1, False
        )
        kept = [row for row in range(9) if row not in repeats]
        known |= {int(batch[3][row]): [column[row] for column in batch[:3]] for row in kept}
        used, held = len(kept) + min(18, 6 * len(kept)), list(known)[-ROOM:]
        assert rows[is_new].tolist() == kept and int(store[4]) == len(known)
        assert scored[: len(kept)].tolist() == batch[3][kept].tolist()
        assert set(scored[:used].tolist()) | set(scored[27:].tolist()) <= set(held or [-1])
        for row, dst in enumerate(scored[:used].tolist()):
            assert_close([column[row] for column in examples], known[dst], atol=0, rtol=0)
        assert (scored[used:27] == -1).all() and (examples[0][used:] == -1).all()
        assert not examples[2][used:].any()
    assert len(set(scored[8:26].tolist()) - set(held[-8:])) > 6
    assert sum(dst in held[-8:] for dst in scored[27:].tolist()) >= NEGATIVES * 3 // 4


def two_new_examples(device):
    return *empty_store(device), *batch_of(Inputs(device), 100, 9, list(range(7))), 2, 18, 6, 4, 1


@pytest.mark.cpu_kernels
def test_trimming_on_a_cpu_only_leaves_the_padding_out():
    given = two_new_examples(torch.device("cpu"))
    padded, trimmed = (replay_examples(*copied(given), trim) for trim in (False, True))
    assert_close([column[:14] for column in padded[:3]], trimmed[:3])
    assert torch.equal(padded[3][padded[3] >= 0], trimmed[3])


@pytest.mark.cpu_kernels
def test_the_ops_are_registered_rightly(device):
    with NativeCalls() as seen:
        replay_examples(*two_new_examples(device), False)
        softmax_gradients(torch.ones(2, 3), torch.ones(5, 3), torch.arange(5), 2, 0)
    for op, arguments, _ in seen.calls:
        torch.library.opcheck(op, tuple(arguments))


def test_only_active_events_send_mail(device):
    x, ring = Inputs(device), nn.RecentNeighbors(7, 3).to(device)
    ring.push(x.ids(), x.ids(), x.times(9))
    events, active = (x.ids(), x.ids(), x.values(9, 5), x.times(9)), x.below(2, 9) > 0
    masked, chosen = (nn.Mailbox(7, 2, 5).to(device) for _ in range(2))
    masked.propagate(ring, *events, active=active)
    chosen.propagate(ring, *(column[active] for column in events))
    assert_close(masked.state_dict(), chosen.state_dict())
