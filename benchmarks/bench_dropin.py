"""The peer's TGN, with PyG's memory and neighbour loader and with the drop-in."""

from unittest import mock

import pytest
import torch
from torch_geometric.nn.models import tgn as pyg_classes

from benchmarks import tgn
from benchmarks.workloads import protocol_of
from dgnn_fast import pyg as dropin_classes

ROUNDS = {"UCI": 3, "Wikipedia": 1, "Wikipedia, 172 features": 1}
WARM_UP_EVENTS = 6000
SYSTEMS = {"dgnn_fast": dropin_classes, "PyG": pyg_classes}
SWAPPED = ("TGNMemory", "LastNeighborLoader", "IdentityMessage", "LastAggregator")


def epoch(model):
    model.train_epoch()


def upkeep(model):
    """Every call that a training step makes on the memory and the loader, and no other."""
    model.memory.reset_state()
    model.loader.reset_state()
    batches = zip(*(column.split(model.batch_size) for column in model.columns), strict=True)
    for src, dst, t, message in batches:
        other = model.destinations[torch.randint_like(dst, len(model.destinations))]
        model.memory(model.loader(torch.cat((src, dst, other)).unique())[0])
        model.memory.update_state(src, dst, t, message)
        model.loader.insert(src, dst)
        model.memory.detach()


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("name", ROUNDS)
@pytest.mark.parametrize("work", [epoch, upkeep])
def test_tgn(benchmark, data_dir, work, name, system):
    protocol = protocol_of(name, data_dir)
    torch.manual_seed(0)
    with mock.patch.multiple(tgn, **{name: getattr(SYSTEMS[system], name) for name in SWAPPED}):
        work(tgn.PygTgn(protocol.train[:WARM_UP_EVENTS], protocol.num_nodes))
        model = tgn.PygTgn(protocol.train, protocol.num_nodes)
    benchmark.group = f"dropin: TGN {work.__name__}, {name}"
    benchmark.extra_info.update(system=system, events=len(protocol.train))
    benchmark.pedantic(work, (model,), rounds=ROUNDS[name])
