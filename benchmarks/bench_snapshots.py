"""An epoch of DEDGCN against plain PyTorch, and of `evolvegcn` against PyG Temporal.

Every system has its inputs prepared beforehand, takes the same steps, and has the same loss.
Our prediction term is taken on a sample of nodes; the first plain system takes the same sample.
"""

import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from benchmarks.snapshot_accuracy import EVERY, load
from dgnn_fast.data.snapshots import Edges, Timeline, pair_ends
from dgnn_fast.predictors.snapshots.encoder import WINDOW, Encoder
from dgnn_fast.predictors.snapshots.inputs import NodeInputs
from dgnn_fast.predictors.snapshots.state import cut_periods
from dgnn_fast.settings import Settings
from dgnn_fast.training.snapshots.encoder import LEARNING_RATE, WINDOWS_PER_STEP, Trainer
from dgnn_fast.training.snapshots.windows import FOLLOWED, NEGATIVES, sample_edges
from python_tests.reference.dedgcn import PlainDEDGCN, contrast, normalized_adjacency

CPU = torch.device("cpu")
# The training snapshots; AS's are all alike, so a few stand for them.
SNAPSHOTS = {"UCI": 61, "Bitcoin Alpha": 96, "AS": 13}


@cache
def prepared(name):
    events = load(name)
    timeline = Timeline.choose(events, EVERY.get(name, "1d"), 6)
    periods = cut_periods(timeline, Edges.of(events), None)[: SNAPSHOTS[name]]
    snapshots = [period.snapshot for period in periods]
    return events.num_nodes, snapshots, NodeInputs.fit(events, snapshots, slice(None), False)


def untrained(name, model):
    return Encoder.untrained(prepared(name)[2], Settings(model=model), CPU)


def whole_graphs(name):
    """For each snapshot: the inputs of all nodes, its edges and their strengths."""
    count, snapshots, inputs = prepared(name)
    for snapshot in snapshots:
        x = inputs.isolated(np.arange(count), CPU)
        x[snapshot.nodes] = inputs.active(snapshot)
        strength = torch.as_tensor(inputs.strength(snapshot), dtype=torch.float32)
        yield x, torch.from_numpy(pair_ends(snapshot.keys)), strength


def peer_epoch(name, parameters, step_loss):
    """`step_loss` gets each window's index, nodes, edges and negatives."""
    snapshots, rng = prepared(name)[1], np.random.default_rng(0)
    targets = {
        t: np.union1d(snapshots[t].nodes, snapshots[t - 1].nodes) for t in range(1, len(snapshots))
    }
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE, fused=True)

    def sample(index):
        nodes = targets[index]
        edges = np.searchsorted(nodes, sample_edges(snapshots[index], rng))
        return index, *map(
            torch.from_numpy, (nodes, edges, rng.integers(len(nodes), size=NEGATIVES))
        )

    def epoch():
        for first in range(1, len(snapshots), WINDOWS_PER_STEP):
            batch = [sample(index) for index in list(targets)[first - 1 :][:WINDOWS_PER_STEP]]
            optimizer.zero_grad()
            (step_loss(batch) / len(batch)).backward()
            optimizer.step()

    return epoch


def ours(name, model="dedgcn"):
    snapshots = prepared(name)[1]
    trainer = Trainer(untrained(name, model), snapshots, len(snapshots), Settings(model=model))
    return lambda: trainer.epoch(0)


def plain(name, followed=FOLLOWED):
    model, graphs = PlainDEDGCN(untrained(name, "dedgcn").model), []
    for x, ends, strength in whole_graphs(name):
        adjacency = normalized_adjacency(len(x), ends, strength)
        graphs.append((adjacency, adjacency @ x))
    graphs = [graphs[0]] * model.window + graphs

    def step_loss(batch):
        weights, span = model.weights(), model.window + 1
        return sum(
            model.loss(graphs[t : t + span], nodes, weights, edges, negatives, followed)
            for t, nodes, edges, negatives in batch
        )

    return peer_epoch(name, model.parameters(), step_loss)


def evolve_gcn_o():
    """The class, from its own file: the package imports torch-sparse, here for one annotation."""
    if (package := importlib.util.find_spec("torch_geometric_temporal")) is None:
        pytest.skip("pip install --no-deps torch-geometric-temporal")
    importlib.import_module("torch_geometric.nn")
    path = Path(package.origin).parent / "nn/recurrent/evolvegcno.py"
    spec = importlib.util.spec_from_file_location("evolvegcno", path)
    module = sys.modules["evolvegcno"] = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, torch_sparse=SimpleNamespace(SparseTensor=torch.Tensor)):
        spec.loader.exec_module(module)
    return module.EvolveGCNO


def pyg_temporal(name):
    """Its weights are square, so it gets the first 100 inputs. Each step sees a snapshot once."""
    layers = torch.nn.ModuleList(evolve_gcn_o()(100, normalize=False) for _ in range(2))
    graphs = []
    for x, ends, strength in whole_graphs(name):
        adjacency = normalized_adjacency(len(x), ends, strength).to_sparse_coo()
        graphs.append((x[:, :100].contiguous(), adjacency.indices(), adjacency.values()))

    lone_node = torch.zeros(1, 100), torch.zeros(2, 1, dtype=torch.int64), torch.ones(1)

    def embed(x, *edges):
        return layers[1](layers[0](x, *edges).relu(), *edges)

    def step_loss(batch):
        for layer in layers:
            layer.reinitialize_weight()
        for _ in range(WINDOW - len(batch) - 1):  # As many evolutions as ours, on a single node.
            embed(*lone_node)
        loss, current = 0, embed(*graphs[batch[0][0] - 1])
        for index, nodes, edges, negatives in batch:
            earlier, current = current, embed(*graphs[index])
            before, z = (normalize(rows.index_select(0, nodes)) for rows in (earlier, current))
            penalty = torch.cat([layer.weight for layer in layers]).square().mean()
            loss += 1 - (z * before).sum(1).mean() + 0.01 * penalty + contrast(z, edges, negatives)
        return loss

    return peer_epoch(name, layers.parameters(), step_loss)


def measure(benchmark, group, system, epoch):
    benchmark.group = f"snapshots: {group}"
    benchmark.extra_info["system"] = system
    benchmark.pedantic(epoch, rounds=3 if system == "dgnn_fast" else 2, warmup_rounds=1)


DEDGCNS = {
    "dgnn_fast": ours,
    "plain PyTorch": plain,
    "plain PyTorch, predicting every active node": lambda name: plain(name, followed=None),
}


@pytest.mark.parametrize("system", DEDGCNS)
@pytest.mark.parametrize("name", SNAPSHOTS)
def test_dedgcn(benchmark, data_dir, name, system):
    measure(benchmark, f"DEDGCN epoch, {name}", system, DEDGCNS[system](name))


@pytest.mark.parametrize("system", ["dgnn_fast", "PyG Temporal"])
def test_evolvegcn(benchmark, data_dir, system):
    epoch = ours("UCI", "evolvegcn") if system == "dgnn_fast" else pyg_temporal("UCI")
    measure(benchmark, "EvolveGCN epoch, UCI", system, epoch)
