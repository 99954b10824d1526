"""The memory and neighbour loader of the peer's TGN alone: PyG's, and the drop-in."""

from functools import partial

import pytest
import torch
from torch_geometric.nn.models import tgn as pyg_classes

from benchmarks import tgn
from benchmarks.workloads import protocol_of
from dgnn_fast import pyg as dropin_classes

ROUNDS = {"UCI": 3, "Wikipedia, 172 features": 1}
WARM_UP_EVENTS = 6000
SYSTEMS = {"dgnn_fast": dropin_classes, "PyG": pyg_classes}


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
def test_upkeep(benchmark, data_dir, name, system):
    protocol = protocol_of(name, data_dir)
    torch.manual_seed(0)
    build = partial(tgn.PygTgn, num_nodes=protocol.num_nodes, classes=SYSTEMS[system])
    upkeep(build(protocol.train[:WARM_UP_EVENTS]))
    benchmark.group = f"upkeep: {name}"
    benchmark.extra_info.update(system=system, events=len(protocol.train))
    benchmark.pedantic(upkeep, (build(protocol.train),), rounds=ROUNDS[name])
