"""Two single-threaded ranks against one, and the bytes that a rank hands over in a step.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.ranks
"""

import json
import os
import statistics
import subprocess
import sys
import timeit
from pathlib import Path
from unittest import mock

BATCH_SIZES = (200, 2000, 10_000)


def measure() -> None:
    import torch

    from benchmarks.workloads import Ours, protocol_of
    from dgnn_fast.tasks import distributed

    protocol = protocol_of("Wikipedia, 172 features", Path(os.environ["DGNN_FAST_DATA"]))
    figures = []
    with distributed.session(torch.device("cpu")):
        for batch_size in BATCH_SIZES:
            torch.manual_seed(0)
            ours = Ours(protocol.train, protocol.num_nodes, device="cpu", batch_size=batch_size)
            sent = []

            def counting(exchange, sent=sent):
                return lambda tensor: sent.append(tensor.nbytes) or exchange(tensor)

            exchanges = {n: counting(getattr(distributed, n)) for n in ("gather", "sum_across")}
            with mock.patch.multiple(distributed, **exchanges):
                ours.train_epoch()
            seconds = statistics.median(timeit.repeat(ours.train_epoch, number=1, repeat=3))
            figures.append((seconds, sum(sent) / len(ours.epochs.ends)))
    if distributed.is_writer():
        print(json.dumps(figures))


def launch(ranks: int) -> list:
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", str(ranks), "-m", "benchmarks.ranks", "measure"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return json.loads(subprocess.check_output([sys.executable, "-m", *command], env=environment))


def main() -> None:
    print("| batch | one rank | two ranks | ratio | handed over a step by each rank |")
    print("| --- | --- | --- | --- | --- |")
    for size, (one, _), (two, sent) in zip(BATCH_SIZES, launch(1), launch(2), strict=True):
        print(f"| {size:,} | {one:.2f} s | {two:.2f} s | {one / two:.2f}× | {sent / 1e6:.1f} MB |")


if __name__ == "__main__":
    measure() if sys.argv[1:] == ["measure"] else main()
