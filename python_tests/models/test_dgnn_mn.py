import copy
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

from dgnn_fast.models import DGNNMN
from python_tests.reference.dgnn_mn import PlainDGNNMN

NODES = 9


def small(device, **keywords):
    torch.manual_seed(0)
    sizes = {"width": 6, "mails": 3, "neighbors": 2, "dropout": 0.0, "time_scales": (1, 100)}
    return DGNNMN(NODES, 2, torch.randn(NODES, 3), **{**sizes, **keywords}).to(device)


def batches(device, count, dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    for index in range(count):
        rows = 5 + index % 3
        ids = torch.randint(NODES, (rows, 3), generator=generator).to(device)
        t = 1.7e12 + 10 * index + torch.arange(rows, dtype=torch.float64, device=device) // 2
        yield ids[:, 0], ids[:, 1:], t, torch.randn(rows, 2, generator=generator).to(device, dtype)


def loss_of(logits):
    return binary_cross_entropy_with_logits(logits, logits.new_tensor([1, 0]).expand_as(logits))


def stream(model, steps, forward=None):
    """The logits of each batch, which is then observed."""
    results = []
    for src, candidates, t, features in steps:
        logits, encoded = (model if forward is None else forward)(src, candidates)
        if logits.requires_grad:
            loss_of(logits).backward()
        model.observe(src, candidates[:, 0], t, features, encoded)
        results.append(logits.detach())
    return torch.cat(results)


def test_training_matches_the_plain_model_in_outputs_gradients_and_state(device):
    torch.set_default_dtype(torch.float64)
    try:
        model = small(device, decay=0.8)
    finally:
        torch.set_default_dtype(torch.float32)
    plain = PlainDGNNMN(model)
    optimizers = [torch.optim.SGD(w, 0.3) for w in (model.parameters(), plain.w.values())]

    def ids(*values):
        return torch.tensor(values, device=device)

    for index, (src, candidates, t, features) in enumerate(batches(device, 7, torch.float64)):
        logits, encoded = model(src, candidates)
        pairs = zip(src.tolist(), candidates.tolist(), strict=True)
        wanted = torch.stack([plain.score(s, d) for s, row in pairs for d in row]).view(-1, 2)
        assert_close(logits.cpu(), wanted)
        (loss_of(logits).cpu() + loss_of(wanted)).backward()
        for name, weight in model.named_parameters():
            want = plain.w[name].grad
            assert_close(
                weight.grad.cpu(), torch.zeros(weight.shape).double() if want is None else want
            )

        model.observe(src, candidates[:, 0], t, features, encoded)
        plain.observe(src.tolist(), candidates[:, 0].tolist(), t.tolist(), features.cpu())
        if index == 2:
            new = torch.randn(1, 3, dtype=torch.float64)
            model.update_nodes(src[:1], new.to(device), t[-1:] + 1)
            plain.update_node(int(src[0]), new[0], float(t[-1] + 1), edge_dim=2)
        if index == 3:
            model.delete_edges(src[-1:], candidates[-1:, 0])
            plain.delete_edge(int(src[-1]), int(candidates[-1, 0]))
        if index == 4:
            model.delete_nodes(src[-1:], t[-1:])
            plain.delete_node(int(src[-1]))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

        for node in range(NODES):
            mails, mask = model.mailbox.read(ids(node))
            assert_close(list(mails[mask].cpu()), plain.mails[node])
            ring = [n for n in model.neighbors.read(ids(node))[0][0].tolist() if n >= 0]
            assert ring == [n for n in plain.rings[node] if n is not None]
            assert_close(model.memory.cell[node].cpu(), plain.committed[node][1])
            if node in plain.kept:
                assert_close(model.memory.message[node].cpu(), plain.kept[node])


@pytest.mark.parametrize("memory", [True, False])
def test_every_parameter_gets_a_gradient(device, memory):
    model = small(device, memory=memory, dropout=0.1)
    stream(model, batches(device, 4))
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []
    if memory:
        assert model.memory.message_mlp.first.weight.grad[-2:].any(), "the edge projection"


@pytest.mark.parametrize(
    "change",
    [{"hops": 1}, {"decay": 0.5}, {"neighbors": 0}, {"mails": 1}, {"positions": False}],
    ids=str,
)
def test_each_setting_changes_the_scores(device, change):
    usual, changed = (stream(small(device, **k), batches(device, 4)) for k in ({}, change))
    assert not torch.allclose(usual, changed)


def test_scoring_changes_no_state(device):
    model = small(device)
    stream(model, batches(device, 3))
    before = copy.deepcopy(model.state_dict())
    src, candidates, _, _ = next(batches(device, 1))
    loss_of(model(src, candidates)[0]).backward()
    assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("memory", [True, False])
def test_a_bad_batch_changes_no_state(device, memory):
    model = small(device, memory=memory)
    stream(model, batches(device, 2))
    before = copy.deepcopy(model.state_dict())
    src, candidates, t, features = next(batches(device, 1))
    for bad in [(t.float(), features), (t[1:], features), (t, None), (t, features[:, :1])]:
        with pytest.raises((ValueError, RuntimeError)):
            model.observe(src, candidates[:, 0], *bad)
        assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_empty_batches(device):
    model, none = small(device), torch.empty(0, dtype=torch.int64, device=device)
    assert model(none, none)[0].shape == (0,)
    model.observe(none, none, none, torch.empty(0, 2, device=device))
    assert not model.mailbox.count.any()


def _reloaded(model):
    fresh = small("cpu")
    fresh.grow(20)
    fresh.load_state_dict(model.state_dict())
    return fresh.to(model.norm.weight.device)


def _grown(model):
    with torch.inference_mode():
        model.grow(30)
    return model


@pytest.mark.parametrize(
    "move",
    [copy.deepcopy, _reloaded, _grown, lambda model: model.double().float()],
    ids=["deepcopy", "state_dict", "grow", "to"],
)
def test_state_survives_in_mid_stream(device, move):
    steps = list(batches(device, 6))
    model = small(device)
    first = stream(model, steps[:3])
    assert_close(torch.cat((first, stream(move(model), steps[3:]))), stream(small(device), steps))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_models_keep_exact_times(device, dtype):
    model = small(device)
    wanted = stream(copy.deepcopy(model), batches(device, 3))
    got = stream(model.to(dtype), batches(device, 3, dtype))
    assert model.memory.last_time.max() == 1.7e12 + 23
    assert model.memory.time_encoder.frequencies.dtype == torch.float64
    assert_close(got.float(), wanted, atol=0.05, rtol=0)


def test_nanosecond_times_stay_exact_as_integers(device):
    steps = list(batches(device, 4))
    far = [(s, c, (t - 1.7e12).long() + 2**62, f) for s, c, t, f in steps]
    assert_close(stream(small(device, time_dtype=torch.int64), far), stream(small(device), steps))


def test_inference_autocast_and_deterministic_modes(device):
    wanted = stream(small(device), batches(device, 3))
    model = small(device)
    with torch.inference_mode():
        assert_close(stream(model, batches(device, 3)), wanted)
    model.reset()
    with torch.autocast(device.type, torch.bfloat16):
        assert_close(stream(model, batches(device, 3)).float(), wanted, atol=0.05, rtol=0)
    model.reset()
    torch.use_deterministic_algorithms(True, warn_only=device.type == "cuda")  # for cuBLAS
    try:
        assert_close(stream(model, batches(device, 3)), wanted)
    finally:
        torch.use_deterministic_algorithms(False)


def test_compiles_whole_with_dynamic_sizes(device):
    eager, model = small(device), small(device)
    options = {"fullgraph": True, "dynamic": True, "backend": "aot_eager"}
    model.observe = torch.compile(model.observe, **options)
    got = stream(model, batches(device, 4), torch.compile(model, **options))
    assert_close(got, stream(eager, batches(device, 4)))
    assert_close(*([weight.grad for weight in m.parameters()] for m in (model, eager)))


def test_importing_the_parts_loads_only_torch_and_numpy():
    script = (
        "import sys, dgnn_fast.ops, dgnn_fast.nn, dgnn_fast.models\n"
        "heavy = {'pandas', 'pyarrow', 'sklearn', 'typer', 'rich', 'matplotlib', 'torch._dynamo'}\n"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
