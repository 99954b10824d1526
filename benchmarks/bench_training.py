"""Whole epochs and whole runs, beside PyG's TGN."""

from functools import cache, partial

import pytest

import dgnn_fast
from benchmarks.workloads import STREAMS, DefaultNetwork, Ours, protocol_of
from dgnn_fast import pyg
from dgnn_fast.data import generate
from dgnn_fast.data.stream import Stream
from dgnn_fast.evaluation.protocol import Protocol


def pyg_tgn(*arguments, **keywords):
    pytest.importorskip("torch_geometric")
    from benchmarks.tgn import PygTgn

    return PygTgn(*arguments, **keywords)


PAPER, TGN, PEER = "dgnn_fast, preset `paper`", "dgnn_fast, `--model tgn`", "PyG TGN"
DEFAULT, BFLOAT16 = "dgnn_fast, the default network", f"{PAPER}, bfloat16"
APAN, DROP_IN = "dgnn_fast, `--model apan`", "dgnn_fast, the drop-in"
WITH_ATTENTION = f"{DROP_IN} with our attention"
SYSTEMS = {
    DEFAULT: DefaultNetwork,
    PAPER: partial(Ours, preset="paper"),
    BFLOAT16: partial(Ours, preset="paper", precision="bfloat16"),
    TGN: partial(Ours, model="tgn"),
    APAN: partial(Ours, model="apan"),
    WITH_ATTENTION: partial(pyg_tgn, classes=pyg, attention=pyg.GraphAttentionEmbedding),
    DROP_IN: partial(pyg_tgn, classes=pyg),
    PEER: pyg_tgn,
}
WARM_UP_EVENTS = 6000


@pytest.fixture
def time_epochs(benchmark, finished, device):
    def run(group, system, work, train, num_nodes, batch_size=200, rounds=None):
        """Slow systems warm up on a part of the stream, and run fewer epochs."""
        build = partial(
            SYSTEMS[system], num_nodes=num_nodes, device=str(device), batch_size=batch_size
        )
        slow = system in (PEER, DROP_IN, WITH_ATTENTION)
        if slow:
            getattr(build(train[:WARM_UP_EVENTS]), work)()
        benchmark.group = group
        benchmark.extra_info.update(system=system, events=len(train))
        epoch = finished(getattr(build(train), work))
        benchmark.pedantic(epoch, rounds=rounds or (2 if slow else 3), warmup_rounds=int(not slow))

    return run


@pytest.mark.parametrize("system", [DEFAULT, PAPER, TGN, WITH_ATTENTION, DROP_IN, PEER])
@pytest.mark.parametrize("name", STREAMS)
def test_training(time_epochs, data_dir, name, system):
    protocol = protocol_of(name, data_dir)
    time_epochs(f"training: {name}", system, "train_epoch", protocol.train, protocol.num_nodes)


@pytest.mark.parametrize("system", [PAPER, TGN, PEER])
@pytest.mark.parametrize("name", STREAMS)
def test_inference(time_epochs, data_dir, name, system):
    protocol = protocol_of(name, data_dir)
    time_epochs(f"inference: {name}", system, "infer_epoch", protocol.train, protocol.num_nodes)


@pytest.mark.parametrize("system", [PAPER, BFLOAT16, TGN, APAN, PEER])
def test_large_batch(time_epochs, device, data_dir, system):
    if system == BFLOAT16 and device.type == "cpu":
        pytest.skip("bfloat16 is for a GPU")
    protocol = protocol_of("Wikipedia, 172 features", data_dir)
    given = protocol.train, protocol.num_nodes, 2000
    time_epochs("other epochs: Wikipedia, 172 features, batch 2,000", system, "train_epoch", *given)


@pytest.mark.parametrize("system", [PAPER, "the same on torch's dense layer"])
@pytest.mark.parametrize("name", ["UCI", "Wikipedia"])
def test_onednn_micro_kernel(time_epochs, data_dir, monkeypatch, name, system):
    if system != PAPER:
        monkeypatch.setitem(SYSTEMS, system, SYSTEMS[PAPER])
        monkeypatch.setattr("dgnn_fast.ops.dense._AVAILABLE", False)
    protocol = protocol_of(name, data_dir)
    time_epochs(f"dense: {name}", system, "train_epoch", protocol.train, protocol.num_nodes)


@cache
def generated():
    """Needs no data: as many events, nodes and features as Wikipedia's training part."""
    events = generate.large_stream(110_232, 9227, features=172)
    features = events.features.load()[0].astype("float32")
    return Stream(events.src, events.dst, events.time, features), events.num_nodes


@pytest.mark.parametrize("system", [DEFAULT, PAPER, TGN, APAN, PEER])
def test_generated_stream(time_epochs, system):
    rounds = 1 if system == PEER else None
    time_epochs("other epochs: generated", system, "train_epoch", *generated(), rounds=rounds)


FILES = {"UCI": "CollegeMsg.txt", "Online Retail": "online-retail.parquet"}


@pytest.mark.parametrize("system", ["dgnn_fast", "one epoch of PyG TGN"])
@pytest.mark.parametrize("name", FILES)
def test_whole_default_run(benchmark, finished, device, data_dir, name, system):
    benchmark.group = f"whole run: {name}"
    benchmark.extra_info["system"] = system
    read = partial(dgnn_fast.read_events, data_dir / FILES[name])
    rounds = 3 if name == "UCI" else 1
    if system == "dgnn_fast":
        benchmark.pedantic(lambda: dgnn_fast.fit(read(), device=str(device)), rounds=rounds)
        return
    events = read()
    stream = Stream(events.src, events.dst, events.time, events.features.load()[0][:, :0])
    train = Protocol(stream, events.num_nodes, dgnn_fast.Settings()).train
    pyg_tgn(train[:WARM_UP_EVENTS], events.num_nodes, device).train_epoch()
    peer = pyg_tgn(train, events.num_nodes, device)
    benchmark.pedantic(finished(peer.train_epoch), rounds=rounds)
