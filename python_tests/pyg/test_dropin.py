"""The drop-in against PyG itself."""

import copy

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from dgnn_fast import pyg as ours

theirs = pytest.importorskip("torch_geometric.nn.models.tgn")

RAW, WIDTH, TIME = 3, 12, 5


@pytest.fixture(autouse=True)
def pyg_as_with_torch_scatter(monkeypatch):
    """Without torch-scatter, PyG hands a node with no message the message of another node."""
    argmax = theirs.scatter_argmax

    def empty_is_out_of_range(t, index, dim, dim_size):
        empty = index.bincount(minlength=dim_size) == 0
        return argmax(t, index, dim, dim_size).masked_fill(empty, len(t))

    monkeypatch.setattr(theirs, "scatter_argmax", empty_is_out_of_range)


class LearnedMessage(torch.nn.Module):
    """Depends on all the rows that it is given."""

    out_channels = 7

    def __init__(self):
        super().__init__()
        self.lin = torch.nn.Linear(2 * WIDTH + RAW + TIME, self.out_channels)

    def forward(self, *parts):
        x = self.lin(torch.cat(parts, -1))
        return x - x.sum(0) / (len(x) + 1)


class WeightedSum(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(0.5))

    def forward(self, msg, index, t, dim_size):
        weighted = msg * (self.gain + t[:, None] % 3)
        return msg.new_zeros(dim_size, msg.shape[1]).index_add(0, index, weighted)


def build(library, kind, nodes=60, width=WIDTH, time=TIME):
    torch.manual_seed(0)
    message = LearnedMessage() if "learned" in kind else library.IdentityMessage(RAW, width, time)
    aggregators = {"last": library.LastAggregator, "mean": library.MeanAggregator}
    aggregator = aggregators.get(kind.split()[-1], WeightedSum)()
    memory = library.TGNMemory(nodes, RAW, width, time, message, aggregator)
    if "rnn" in kind:
        memory.gru = torch.nn.RNNCell(message.out_channels, width)
    return memory


def pair(kind, **sizes):
    memories = [build(library, kind, **sizes).double() for library in (theirs, ours)]
    memories[0].reset_state()
    return memories


def batches(count=8, size=25):
    """Self-loops, a hub, and times out of order within a batch, but no equal times."""
    generator = torch.Generator().manual_seed(1)
    for step in range(count):
        src, dst = torch.randint(60, (2, size), generator=generator)
        src[:4], dst[0] = 7, 7
        t = step * size + torch.randperm(size, generator=generator)
        yield src, dst, t, torch.randn(size, RAW, generator=generator, dtype=torch.float64)


def read_and_update(memory, batch):
    nodes = torch.cat([batch[0], batch[1], (batch[1] * 7 + 1) % memory.num_nodes]).unique()
    z, last_update = memory(nodes)
    memory.update_state(*batch)
    return z, last_update


def gradients(memory):
    return {
        name: torch.zeros_like(p) if p.grad is None else p.grad
        for name, p in memory.named_parameters()
    }


def step(memory, batch, rate=0.01):
    memory.zero_grad()
    z, last_update = read_and_update(memory, batch)
    if memory.training:
        (z * torch.linspace(-1, 2, z.shape[1], device=z.device)).square().mean().backward()
    found = gradients(memory)
    with torch.no_grad():
        for name, parameter in memory.named_parameters():
            parameter -= rate * found[name].clamp(-1e-3, 1e-3)
    memory.detach()
    return z, last_update, found, memory.memory.clone(), memory.last_update.clone()


KINDS = ["last", "mean", "sum", "learned last", "rnn last", "rnn mean"]


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_gradients_and_state_match_through_changes_of_mode(kind):
    expected, memory = pair(kind)
    for number, batch in enumerate(batches(16)):
        training = number // 4 != 2
        expected.train(training)
        assert memory.train(training) is memory
        assert_close(step(memory, batch), step(expected, batch))


@pytest.mark.parametrize("kind", ["last", "mean"])
def test_float32_matches_over_a_real_stream(data_dir, kind):
    table = pd.read_csv(data_dir / "ml_uci.csv").drop_duplicates("ts")[10_000:12_400]
    columns = [torch.tensor(table[name].to_numpy()).long() for name in ("u", "i", "ts")]
    stream = zip(*(c.split(200) for c in (*columns, torch.randn(len(table), RAW))), strict=True)
    expected, memory = (build(lib, kind, 1900, 100, 100) for lib in (theirs, ours))
    for number, batch in enumerate(stream):
        for module in (expected, memory):
            module.train(number < 8)
        found, wanted = step(memory, batch, rate=0), step(expected, batch, rate=0)
        for name, gradient in wanted[2].items():
            scale = gradient.abs().max().item()
            assert_close(found[2][name], gradient, rtol=0, atol=1e-4 * scale)
        assert_close(found[:2] + found[3:], wanted[:2] + wanted[3:], rtol=0, atol=2e-5)


@pytest.mark.parametrize("kind", ["last", "mean", "learned last"])
def test_gradients_flow_back_through_batches_until_detach(kind):
    results = []
    for memory in pair(kind):
        scale = torch.ones(RAW, dtype=torch.float64, requires_grad=True)
        reads = [read_and_update(memory, (*b[:3], b[3] * scale))[0] for b in batches(4)]
        sum(z.square().sum() for z in reads).backward()
        results.append((gradients(memory), scale.grad))
    assert_close(*results)


@pytest.mark.parametrize("change", ["weights", "fused step", "output", "memory", "other nodes"])
def test_an_update_never_reuses_a_read_that_has_gone_stale(change):
    results = []
    for memory in pair("last"):
        optimizer = torch.optim.Adam(memory.parameters(), lr=0.1, fused=True)
        for batch in batches(4):
            z, _ = memory(torch.arange(30 if change == "other nodes" else 60))
            if change == "fused step":
                z.sum().backward()
                optimizer.step()
            with torch.no_grad():
                edited = {"weights": memory.gru.bias_ih, "output": z, "memory": memory.memory}
                edited.get(change, torch.zeros(1)).add_(0.1)
            memory.update_state(*batch)
            memory.detach()
        results.append(memory.memory)
    assert_close(*results)


@pytest.mark.parametrize("kind", ["last", "learned mean"])
def test_pygs_state_loads_strictly_and_ours_keeps_pending_messages(kind):
    expected, memory = pair(kind)
    *early, late = batches()
    for batch in early:
        step(expected, batch)
        step(memory, batch)
    memory(late[0])
    loaded, copied = build(ours, kind).double(), copy.deepcopy(memory)
    loaded.load_state_dict(memory.state_dict(), strict=True)
    wanted = step(expected, late)
    assert_close(step(loaded, late), wanted)
    assert_close(step(copied, late), wanted)

    expected.eval()
    expected.detach()
    memory.load_state_dict(expected.state_dict(), strict=True)
    for module in (expected, memory):
        module.train()
    assert_close(step(memory, late), step(expected, late))


def test_equal_times_go_to_the_later_row_and_to_the_received_message():
    raw = torch.eye(RAW, dtype=torch.float64)
    src, dst, t = torch.tensor([[0, 0, 1], [1, 2, 3], [5, 5, 5]])
    whole, general, winners = (pair("last")[1] for _ in range(3))
    general.pending = type(build(ours, "mean").pending)(60, RAW).double()
    for memory in (whole, general):
        memory.update_state(src, dst, t, raw)
    winners.update_state(src[1:2], dst[1:2], t[1:2], raw[1:2])
    winners.update_state(torch.tensor([9]), dst[:1], t[:1], raw[:1])
    nodes = torch.tensor([0, 1, 0])
    assert_close(whole(nodes), winners(nodes))
    assert_close(general(nodes), winners(nodes))


@pytest.mark.parametrize("kind", ["last", "mean"])
@pytest.mark.parametrize("training", [True, False])
def test_a_bad_or_empty_batch_changes_nothing(kind, training):
    memory = pair(kind)[1].train(training)
    first, (src, dst, t, raw) = batches(2)
    step(memory, first)
    before = copy.deepcopy(memory.state_dict())
    memory.update_state(src[:0], dst[:0], t[:0], raw[:0])
    assert memory(src[:0])[0].shape == (0, WIDTH)
    for bad in [
        (src, dst + 59, t, raw),
        (-src, dst, t, raw),
        (src, dst, t.double(), raw),
        (src, dst, t, raw[:, 1:]),
        (src, dst[1:], t, raw),
    ]:
        with pytest.raises((ValueError, IndexError, RuntimeError)):
            memory.update_state(*bad)
    assert_close(memory.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["last", "mean"])
@pytest.mark.parametrize("way", ["inference", "autocast", "half", "int32", "deterministic"])
def test_other_modes_and_dtypes_agree_with_float32(kind, way, device):
    expected, memory = build(ours, kind).to(device), build(ours, kind).to(device)
    for module in (expected, memory):  # Exact in float16, so that both have the same phases.
        module.half().float()
    for number, batch in enumerate(batches(6)):
        src, dst, t, raw = (part.to(device) for part in batch)
        t, raw = t * 100_001, raw.float()
        wanted = step(expected, (src, dst, t, raw), rate=0)[:2]
        if way == "half" and number == 2:
            memory.half()
        if way == "int32":
            src, dst, t = src.int(), dst.int(), t.int()
        torch.use_deterministic_algorithms(way == "deterministic")
        try:
            with (
                torch.inference_mode(way == "inference" and number < 3),
                torch.autocast(device.type, enabled=way == "autocast"),
            ):
                z, last_update = read_and_update(memory, (src, dst, t, raw))
        finally:
            torch.use_deterministic_algorithms(False)
        if z.requires_grad:
            z.sum().backward()
        memory.detach()
        assert_close((z.float(), last_update), wanted, rtol=0, atol=0.03)


def test_the_last_message_memory_compiles_whole_with_dynamic_sizes():
    expected, memory = pair("last")

    def both(nodes, *batch):
        result = memory(nodes)
        memory.update_state(*batch)
        return result

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    for size, batch in enumerate(batches(3), start=20):
        nodes, batch = torch.arange(size + 20), [part[:size].clone() for part in batch]
        found, wanted = compiled(nodes, *batch), expected(nodes)
        expected.update_state(*batch)
        for module, (z, _) in ((memory, found), (expected, wanted)):
            z.square().sum().backward()
            module.detach()
        assert_close((found, gradients(memory)), (wanted, gradients(expected)))


def test_the_log_of_messages_stays_bounded():
    memory, sizes = pair("mean")[1], []
    with torch.no_grad():
        for batch in batches(200):
            memory.update_state(*batch)
            sizes.append(len(memory.pending.time))
    assert max(sizes) < 500


def test_the_loader_matches_while_no_node_overflows_its_slots_in_one_batch():
    expected, loader = theirs.LastNeighborLoader(60, 8), ours.LastNeighborLoader(60, 8)
    for number, (src, dst, *_) in enumerate(batches(20, size=12)):
        for nodes in (src.unique(), dst, src[:0]):
            assert_close(loader(nodes), expected(nodes))
        for each in (loader, expected):
            each.insert(src, dst)
            if number == 5:
                each.reset_state()
        state, loader = loader.state_dict(), ours.LastNeighborLoader(60, 8)
        loader.load_state_dict(state)
    assert_close(loader.e_id, expected.e_id)
    assert_close(loader.neighbors[loader.e_id >= 0], expected.neighbors[expected.e_id >= 0])


def test_a_hub_keeps_exactly_its_latest_events(device):
    loader, others = ours.LastNeighborLoader(50, 3, device), torch.arange(1, 41, device=device)
    even = others % 2 == 0
    loader.insert(others * even, others * ~even)
    nodes, edges, events = loader(others[:1] * 0)
    assert nodes[edges].tolist() == [[40, 39, 38], [0, 0, 0]] and events.tolist() == [39, 38, 37]
