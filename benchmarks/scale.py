"""Time and peak memory of each public call, on large and awkward inputs.

    python -m benchmarks.scale [CASE ...]

Each case runs in its own process, with one epoch a stage. `darpa` needs DGNN_FAST_DATA.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks.report import duration, markdown

SNAPSHOTS = {"model": "dedgcn", "every": 50_000}
# The keywords of `large_stream`, and of `fit`.
CASES: dict[str, tuple[dict, dict]] = {
    "small": ({"events": 20_000, "nodes": 1000}, {}),
    "hub": ({"events": 500_000, "nodes": 50_000, "hub_share": 0.5}, {}),
    "ties": ({"events": 500_000, "nodes": 50_000, "tie": 50_000}, {}),
    "wide": ({"events": 200_000, "nodes": 20_000, "features": 1000}, {}),
    "snapshots": ({"events": 1_000_000, "nodes": 200_000}, SNAPSHOTS),
    "300k": ({"events": 300_000, "nodes": 50_000}, {}),
    "3M": ({"events": 3_000_000, "nodes": 500_000}, {}),
    "20M": ({"events": 20_000_000, "nodes": 1_000_000}, {}),
    "darpa": ({}, {}),
}
CALLS = ("read", "fit", "save", "load", "score", "recommend", "embed", "evaluate")


def write_file(case: str, file: Path) -> None:
    from dgnn_fast.data import generate

    generate.large_stream(**CASES[case][0]).to_frame().to_parquet(file)


def measure(case: str, file: Path, folder: Path) -> dict:
    import dgnn_fast
    import dgnn_fast.training.fit  # so that importing is not timed
    from dgnn_fast.serving.load import evaluate_run

    figures: dict = {}

    def timed(name: str, call: Callable):
        started = perf_counter()
        result = call()
        figures[name] = perf_counter() - started
        figures[f"peak {name}"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return result

    events = timed("read", lambda: dgnn_fast.read_events(file))
    model = timed("fit", partial(dgnn_fast.fit, events, epochs=1, **CASES[case][1]))
    timed("save", lambda: model.save(folder / "run"))
    figures |= {"events": len(events), "nodes": events.num_nodes}
    figures["rate"] = model.metrics.get("train_events_per_s")
    src, dst = (events.ids.names(end[-10_000:]) for end in (events.src, events.dst))
    model = events = None
    model = timed("load", lambda: dgnn_fast.load(folder / "run"))
    timed("score", lambda: model.score(src, dst, model.now))
    timed("recommend", lambda: model.recommend(src[0]))
    timed("embed", lambda: model.embed(src))
    model = None
    timed("evaluate", lambda: evaluate_run(folder / "run", file))
    return figures


def in_own_process(call: str) -> str:
    script = (
        f"from benchmarks.scale import *; from pathlib import PosixPath; print(json.dumps({call}))"
    )
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def main(cases: list[str]) -> None:
    last = "events learnt a second", "peak memory to `fit`", "peak of all"
    print(markdown([["case", "events", "nodes", *CALLS, *last]]))
    for case in cases or CASES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            file = folder / "events.parquet"
            if case == "darpa":
                file = Path(os.environ["DGNN_FAST_DATA"], "darpa_original.zip")
            else:
                in_own_process(f"write_file({case!r}, {file!r})")
            got = json.loads(in_own_process(f"measure({case!r}, {file!r}, {folder!r})"))
        rate = f"{round(got['rate'], -2):,.0f}" if got["rate"] and not CASES[case][1] else ""
        row = [f"`{case}`", f"{got['events']:,}", f"{got['nodes']:,}"]
        row += [*(duration(got[call]) for call in CALLS), rate]
        row += [f"{got[f'peak {call}'] / 1e9:.1f} GB" for call in ("fit", "evaluate")]
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
