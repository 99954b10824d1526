"""Training, saving and live calls under a GPU's rules. No CUDA code runs here."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import dgnn_fast
from dgnn_fast import nn, ops
from dgnn_fast.models import DGNNMN, TGN
from dgnn_fast.registry import NETWORKS
from dgnn_fast.runtime import trial
from dgnn_fast.settings import MODELS, SNAPSHOT_MODELS
from python_tests.gpu.mock import BrokenRuleError, mock_gpu, on_gpu

EVENTS, NODES, LIVE = 260, 20, 200
SMALL = {"width": 8, "epochs": 1}
PAPER = {"model": "dgnn-mn", "preset": "paper", "batch_size": 16, **SMALL}


def options_of(model):
    if model in SNAPSHOT_MODELS:
        return {"model": model, "every": 20, **SMALL}
    return {"model": model, "batch_size": 16, **SMALL} if model in NETWORKS else {"model": model}


KINDS = {model: options_of(model) for model in MODELS} | {"paper": PAPER}
CAPTURED = ("paper", "tgn", "apan", "dgnn-mn")


def events(rows=slice(LIVE)):
    rng = np.random.default_rng(0)
    src = rng.integers(NODES, size=EVENTS)
    src[LIVE + 5 :: 9] += NODES  # Newcomers make the state grow.
    time = (rng.random(EVENTS) < 0.7).cumsum() + (np.arange(EVENTS) >= LIVE)
    columns = {"src": src, "dst": (src + rng.integers(1, 4, EVENTS)) % NODES, "time": time}
    return {name: values[rows] for name, values in columns.items()}


def life(options, device, folder):
    """What a model says as it is trained, saved, loaded, fed and edited."""
    dgnn_fast.fit(events(), device=device, out=folder, **options)
    model, (src, dst, time) = dgnn_fast.load(folder, device), events(slice(LIVE, None)).values()
    said = [model.score(src[0], dst[0], time[0]), model.score(src, dst, time[0])]
    model.observe(src[:30], dst[:30], time[:30])
    for row in range(30, 36):
        said.append(model.score(src[row], dst[row], time[row]))
        model.observe(src[row], dst[row], time[row])
    if options["model"] not in SNAPSHOT_MODELS:
        model.delete_edges(src[:2], dst[:2], time[36])
        model.delete_nodes(src[2], time[36])
    said.append([score for _, score in model.recommend(src[3], k=3)])
    if options["model"] not in ("history", "edgebank"):
        said.append(model.embed())
    model.save(folder)
    said.append(dgnn_fast.load(folder, "cpu").score(src, dst, time[-1]))
    return np.concatenate([np.ravel(part) for part in said])


@pytest.mark.parametrize("kind", KINDS)
def test_a_models_whole_life_gives_the_cpus_answers(kind, tmp_path):
    # Padding changes which numbers dropout draws.
    options = KINDS[kind] | ({"dropout": 0.0} if "width" in KINDS[kind] else {})
    with mock_gpu() as gpu:
        got = life(options, "auto", tmp_path / "gpu")
    assert_allclose(got, life(options, "cpu", tmp_path / "cpu"), atol=2e-3)
    assert (gpu.counts.total() > 100) == ("width" in options)
    assert gpu.counts["replays"] > 4 or kind not in CAPTURED
    assert not gpu.counts["atomics"]


@pytest.mark.parametrize("kind", CAPTURED)
def test_features_and_dropout_keep_the_rules_too(kind):
    table = np.random.default_rng(0).random((NODES, 2))
    data = events() | {"size": np.linspace(0, 1, LIVE)}
    with mock_gpu() as gpu:
        model = dgnn_fast.fit(data, features="size", node_features=table, **KINDS[kind])
        before = model.embed(3)
        model.update_nodes(3, [5.0, 5.0], model.now)
        assert not np.allclose(model.embed(3), before)
    assert gpu.counts["replays"] > 4 or kind not in CAPTURED
    assert not gpu.counts["atomics"]


PLANTED = {
    "two devices": lambda x: x + torch.ones(x.shape[1]),
    "while a graph is captured": lambda x: x * float(x.detach().max()),
    "NumPy cannot": lambda x: x * x.detach().numpy().max(),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_the_mock_catches_a_planted_fault(fault, monkeypatch):
    forward = nn.MLP.forward
    monkeypatch.setattr(nn.MLP, "forward", lambda self, x: PLANTED[fault](forward(self, x)))
    with mock_gpu(), pytest.raises(BrokenRuleError, match=fault):
        dgnn_fast.fit(events(), **PAPER)


@pytest.mark.parametrize("raises", [False, True], ids=["at its end", "in an op"])
def test_training_goes_on_unchanged_after_a_failed_capture(raises, caplog):
    def trained(spoil):
        with mock_gpu() as gpu:

            def run_op(op, arguments, keywords):
                if spoil and gpu.recording and "propagate" in str(op):
                    gpu.recording.invalid = True
                    if raises:
                        raise RuntimeError("operation not permitted when stream is capturing")
                return op(*arguments, **keywords)

            gpu.run_op = run_op
            return dgnn_fast.fit(events(), dropout=0.2, **PAPER).embed(), gpu.counts["replays"]

    (wanted, replays), (got, none) = trained(False), trained(True)
    assert replays and not none and caplog.text.count("could not capture") == 1
    assert_allclose(got, wanted, atol=1e-6)


@pytest.mark.parametrize("kind", [DGNNMN, TGN])
def test_large_inference_encodes_each_node_once(kind, monkeypatch):
    rows, forward = [], nn.Linear.forward
    monkeypatch.setattr(
        nn.Linear, "forward", lambda s, x, *r: rows.append(len(x)) or forward(s, x, *r)
    )
    with mock_gpu(), torch.no_grad():
        network, ids = kind(200, width=4).to("cuda"), torch.arange(200, device="cuda")
        assert on_gpu(network(ids, ids.repeat(200, 1))[0])
    assert max(rows) == 200


@pytest.mark.parametrize("by_input", [False, True])
def test_a_layer_with_a_relu_is_one_op_with_torchs_gradients(by_input):
    leaves = [torch.randn(shape, requires_grad=True) for shape in ((5, 3), (4, 3), (4,))]
    wanted = torch.nn.functional.linear(*leaves).relu()
    with mock_gpu() as gpu:
        x, weight, bias = (leaf.to("cuda") for leaf in leaves)
        got = ops.linear(x, weight.T if by_input else weight, bias, True, by_input=by_input)
        assert gpu.counts["_addmm_activation"] == 1
        gradients = torch.autograd.grad(got.square().sum(), leaves)
    assert_close((got, gradients), (wanted, torch.autograd.grad(wanted.square().sum(), leaves)))


def test_the_trial_passes_a_sound_gpu():
    with mock_gpu() as gpu:
        trial.check("cuda:0")
    assert gpu.counts["replays"] > 10


@pytest.mark.parametrize(
    "broken", ["segment_mean", "mailbox_attention_backward", "ring_attention", "replay"]
)
def test_the_trial_fails_a_gpu_that_computes_wrongly(broken, monkeypatch):
    def run_op(op, arguments, keywords):
        results = op(*arguments, **keywords)
        if op._schema.name == f"dgnn_fast::{broken}":
            (results[0] if isinstance(results, tuple) else results).neg_()
        return results

    with mock_gpu() as gpu, pytest.raises(RuntimeError, match="off by"):
        gpu.run_op = run_op
        if broken == "replay":
            monkeypatch.setattr(type(torch.cuda.CUDAGraph()), "replay", lambda _: None)
        trial.check("cuda:0")
