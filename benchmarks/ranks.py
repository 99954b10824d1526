"""Two single-threaded ranks against one, and the bytes that a rank hands over in a step.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.ranks
"""

import json
import os
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

from benchmarks.report import duration, markdown
from benchmarks.workloads import Ours, protocol_of
from dgnn_fast.data import Events, generate
from dgnn_fast.data.snapshots import Edges, Timeline
from dgnn_fast.data.stream import Stream
from dgnn_fast.predictors.snapshots.encoder import Encoder
from dgnn_fast.predictors.snapshots.inputs import NodeInputs
from dgnn_fast.predictors.snapshots.state import cut_periods
from dgnn_fast.runtime import ranks
from dgnn_fast.runtime.device import CPU
from dgnn_fast.settings import Settings
from dgnn_fast.training.snapshots.encoder import Trainer


def snapshot_trainer(events: Events, width: float, batch_size: int) -> Trainer:
    periods = cut_periods(Timeline(0, width), Edges.of(events), None)
    snapshots = [period.snapshot for period in periods]
    inputs = NodeInputs.fit(events, snapshots, slice(None), paper_variant=False)
    settings = Settings(model="dedgcn", batch_size=batch_size)
    return Trainer(Encoder.untrained(inputs, settings, CPU), snapshots, len(snapshots), settings)


def epochs() -> Iterator[tuple[str, int, int, Callable[[], object]]]:
    """The name of a job, its batch size, its steps, and an epoch of it."""
    wikipedia = protocol_of("Wikipedia, 172 features", Path(os.environ["DGNN_FAST_DATA"]))
    events = generate.large_stream(200_000, 50_000)
    generated = Stream(events.src, events.dst, events.time, events.features.numbers.astype("f4"))
    for name, stream, nodes in (
        ("DGNN-MN, generated", generated, events.num_nodes),
        ("DGNN-MN, Wikipedia", wikipedia.train, wikipedia.num_nodes),
    ):
        for size in (200, 2000, 10_000):
            torch.manual_seed(0)
            ours = Ours(stream, nodes, preset="paper", device="cpu", batch_size=size)
            yield name, size, len(ours.epochs.ends), ours.train_epoch
    for size in (2, 8):
        trainer = snapshot_trainer(events, 6100, size)
        yield "DEDGCN, generated", size, trainer.steps, lambda trainer=trainer: trainer.epoch(0)


def bytes_sent(epoch: Callable[[], object]) -> int:
    with (
        mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as sums,
        mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as swaps,
    ):
        epoch()
    sent = [c.args[0] for c in sums.call_args_list] + [c.args[1] for c in swaps.call_args_list]
    return sum(tensor.nbytes for tensor in sent)


def measure() -> None:
    with ranks.session(CPU):
        for name, size, steps, epoch in epochs():
            sent = bytes_sent(epoch) / steps
            seconds = statistics.median(timeit.repeat(epoch, number=1, repeat=3))
            if ranks.is_writer():
                print(json.dumps([name, size, seconds, sent]))


def launch(ranks: int) -> list:
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", str(ranks), "-m", "benchmarks.ranks", "measure"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    output = subprocess.check_output([sys.executable, "-m", *command], env=environment)
    return [json.loads(line) for line in output.splitlines()]


def main() -> None:
    rows = [["epoch", "batch", "one rank", "two ranks", "ratio", "sent a step by a rank"]]
    for (name, size, one, _), (*_, two, sent) in zip(launch(1), launch(2), strict=True):
        figures = duration(one), duration(two), f"{one / two:.2f}×", f"{sent / 1e6:.1f} MB"
        rows.append([name, f"{size:,}", *figures])
    print(markdown(rows))


if __name__ == "__main__":
    measure() if sys.argv[1:] == ["measure"] else main()
