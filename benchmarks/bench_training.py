"""Whole epochs and whole runs, beside PyG's TGN."""

import pytest

import dgnn_fast
from benchmarks.workloads import STREAMS, Ours, protocol_of
from dgnn_fast.data import generate
from dgnn_fast.data.stream import Stream

OURS, PEER, BFLOAT16 = "dgnn_fast", "PyG TGN", "dgnn_fast, bfloat16"


def build(system, train, num_nodes, device, batch_size=200):
    if system == PEER:
        pytest.importorskip("torch_geometric")
        from benchmarks.tgn import PygTgn

        return PygTgn(train, num_nodes, device, batch_size)
    precision = "bfloat16" if system == BFLOAT16 else "float32"
    return Ours(train, num_nodes, device=str(device), batch_size=batch_size, precision=precision)


def time_epochs(benchmark, finished, group, system, work, train, *arguments):
    """The peer's epochs are long, so it warms up on a part of the stream, and runs fewer."""
    peer = system == PEER
    if peer:
        getattr(build(system, train[:6000], *arguments), work)()
    epoch = finished(getattr(build(system, train, *arguments), work))
    benchmark.group = group
    benchmark.extra_info.update(system=system, events=len(train))
    benchmark.pedantic(epoch, rounds=2 if peer else 5, warmup_rounds=0 if peer else 1)


@pytest.mark.parametrize("system", [OURS, PEER])
@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize(
    ("topic", "work"), [("training", "train_epoch"), ("inference", "infer_epoch")]
)
def test_epoch(benchmark, finished, device, data_dir, topic, work, name, system):
    protocol = protocol_of(name, data_dir)
    given = protocol.train, protocol.num_nodes, device
    time_epochs(benchmark, finished, f"{topic}: {name}", system, work, *given)


@pytest.mark.parametrize("system", [OURS, BFLOAT16, PEER])
def test_large_batch(benchmark, finished, device, data_dir, system):
    name = "Wikipedia, 172 features"
    protocol = protocol_of(name, data_dir)
    given = protocol.train, protocol.num_nodes, device, 2000
    time_epochs(benchmark, finished, f"batch 2,000: {name}", system, "train_epoch", *given)


@pytest.mark.parametrize("system", [OURS, PEER])
def test_generated_stream(benchmark, finished, device, system):
    """Needs no data: as many events, nodes and features as Wikipedia's training part."""
    events = generate.large_stream(110_232, 9227, features=172)
    train = Stream(events.src, events.dst, events.time, events.features.load()[0].astype("float32"))
    given = train, events.num_nodes, device
    time_epochs(benchmark, finished, "generated: Wikipedia's size", system, "train_epoch", *given)


@pytest.mark.parametrize("system", [OURS, "three epochs of PyG TGN"])
def test_whole_default_run(benchmark, finished, device, data_dir, system):
    benchmark.group = "whole run: UCI, read, train and test the default model"
    benchmark.extra_info["system"] = system
    if system == OURS:
        file = data_dir / STREAMS["UCI"][0]
        benchmark.pedantic(lambda: dgnn_fast.fit(file, device=str(device)), rounds=3)
        return
    protocol = protocol_of("UCI", data_dir)
    peer = build(PEER, protocol.train, protocol.num_nodes, device)
    benchmark.pedantic(finished(lambda: [peer.train_epoch() for _ in range(3)]))
