"""One TGN, with PyG's memory and neighbour loader and with the drop-in."""

import pytest
import torch

import dgnn_fast
from benchmarks.dropin import SYSTEMS, common, importing_from, tgn

# File, reading options and rounds.
DATA = {"UCI": ("CollegeMsg.txt", {}, 3), "Wikipedia": ("wikipedia.csv", {"bipartite": True}, 2)}
WARM_UP_EVENTS = 6000


def epoch(model, events, optimizer):
    model.train_epoch(events, optimizer)


def upkeep(model, events, optimizer):
    """Every call that a training step makes on the memory and the loader, and no other."""
    model.train().reset()
    for src, dst, t, other in common.batches(events):
        model.memory(model.loader(torch.cat([src, dst, other]).unique())[0])
        model.update(src, dst, t)
        model.memory.detach()


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("name", DATA)
@pytest.mark.parametrize("work", [epoch, upkeep])
def test_tgn(benchmark, data_dir, work, name, system):
    file, options, rounds = DATA[name]
    evaluator = dgnn_fast.Evaluator(dgnn_fast.read_events(data_dir / file, **options))
    torch.manual_seed(0)
    with importing_from(system):
        model = tgn.TGN(evaluator.events)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)
    work(model, evaluator.train[:WARM_UP_EVENTS], optimizer)

    benchmark.group = f"dropin: TGN {work.__name__}, {name}"
    benchmark.extra_info.update(system=system, events=len(evaluator.train))
    benchmark.pedantic(work, (model, evaluator.train, optimizer), rounds=rounds)
