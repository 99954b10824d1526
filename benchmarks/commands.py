"""Time and peak memory of each command, start-up included, on a small and a large CSV file.

Usage: python -m benchmarks.commands
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from benchmarks.report import duration, markdown

SIZES = ((20_000, 1000), (500_000, 50_000))  # Events and nodes.
COMMANDS = (
    "--help",
    "inspect past.csv",
    "train past.csv --out run",
    "predict run --source user1",
    "predict run --all-sources --out top.csv",
    "predict run --pairs later.csv --out scores.csv",
    "evaluate run later.csv",
    "update run later.csv",
    "embed run --out vectors.parquet",
    "cluster run --clusters 10 --out clusters.csv",
    "train past.csv --model tgn --epochs 1 --out tgn",
    "detect past.csv --every 1d --train-snapshots 35 --out detector",
)
DAYS = 60


def write_files(events: int, nodes: int, folder: str) -> None:
    """Text ids and ISO dates. The last twentieth of the events is in a second file."""
    import pandas as pd

    from dgnn_fast.data import generate

    table = generate.large_stream(events, nodes).to_frame()
    for end in ("src", "dst"):
        table[end] = "user" + table[end].astype(str)
    start = pd.Timestamp("2024-01-01")
    table["time"] = pd.date_range(start, start + pd.Timedelta(days=DAYS), events).floor("s")
    cut = events - events // 20
    table[:cut].to_csv(Path(folder, "past.csv"), index=False)
    table[cut:].to_csv(Path(folder, "later.csv"), index=False)


def measure(command: str, folder: str) -> str:
    started = perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        arguments = [sys.executable, "-m", "dgnn_fast", *command.split()]
        process = subprocess.Popen(arguments, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            raise SystemExit(f"{command} failed:\n{output.read()}")
    return f"{duration(perf_counter() - started)}, {usage.ru_maxrss * 1024 / 1e9:.1f} GB"


def main() -> None:
    columns = []
    for events, nodes in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            # In its own process, as a child's peak memory starts from its parent's.
            script = (
                f"import benchmarks.commands as c; c.write_files({events}, {nodes}, {folder!r})"
            )
            subprocess.run([sys.executable, "-c", script], check=True)
            timed = (measure(command, folder) for command in COMMANDS)
            columns.append([f"{events:,} events, {nodes:,} nodes", *timed])
    names = ["`dgnn-fast`", *(f"`{command}`" for command in COMMANDS)]
    print(markdown([list(row) for row in zip(names, *columns, strict=True)]))


if __name__ == "__main__":
    main()
