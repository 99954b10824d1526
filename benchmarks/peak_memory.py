"""Peak memory of a process that reads a stream and trains for an epoch, beside PyG's TGN.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.peak_memory
"""

import os
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path


def measure(name: str, system: str) -> None:
    from benchmarks.workloads import Ours, protocol_of

    build = partial(Ours, preset="paper")
    if system == "PyG":
        from benchmarks.tgn import PygTgn as build

    protocol = protocol_of(name, Path(os.environ["DGNN_FAST_DATA"]))
    build(protocol.train, protocol.num_nodes, device="cpu").train_epoch()
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB")


def main() -> None:
    print("| peak memory | dgnn_fast | PyG TGN |\n| --- | --- | --- |")
    for name in ("UCI", "Enron", "Wikipedia", "Wikipedia, 172 features"):
        command = [sys.executable, "-m", "benchmarks.peak_memory", name]
        peaks = [subprocess.check_output([*command, s], text=True).strip() for s in ("ours", "PyG")]
        print("|", " | ".join([name, *peaks]), "|", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
