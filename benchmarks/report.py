"""Runs the speed suites, and prints each case beside its fastest peer.

    python -m benchmarks.report [--write] [--native] [pytest arguments, such as a suite's file]

On a processor with AVX-512 everything runs again with both sides held to AVX2, unless --native is
given. With --write, the tables replace those in docs/benchmarks.md, and the chart is drawn again.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

DOCS = Path(__file__).parents[1] / "docs"
OURS, TGN = "dgnn_fast", "PyG TGN"
BY_STREAM = ("training", "inference")
HELD_TO_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}

Case = dict[str, dict]  # by system: its median seconds, and what else the benchmark noted
Cases = dict[str, Case]


def collect(results: dict) -> dict[str, Cases]:
    topics: dict[str, Cases] = defaultdict(lambda: defaultdict(dict))
    for result in results["benchmarks"]:
        topic, case = result["group"].split(": ", 1)
        noted = result["extra_info"]
        topics[topic][case][noted["system"]] = {**noted, "seconds": result["stats"]["median"]}
    return topics


def fastest_peer(case: Case) -> dict | None:
    peers = [entry for system, entry in case.items() if not system.startswith(OURS)]
    return min(peers, key=lambda entry: entry["seconds"], default=None)


def speedup(case: Case, system: str) -> float | None:
    peer = fastest_peer(case)
    return peer["seconds"] / case[system]["seconds"] if peer and system in case else None


def ratios(runs: list[Cases], names: list[str], system: str = OURS) -> str:
    """For each run, the geometric mean over the named cases of the peer's time over ours."""
    found = [[speedup(run.get(name, {}), system) for name in names] for run in runs]
    means = [geometric_mean(times) for times in found if all(times)]
    return " / ".join(f"{mean:.{2 if mean < 2 else 1}f}×" for mean in means)


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def described(entry: dict) -> str:
    text = duration(entry["seconds"])
    if "p99_us" in entry:
        text += f" (p99 {duration(entry['p99_us'] / 1e6)})"
    if "events" in entry:
        text += f" ({round(entry['events'] / entry['seconds'], -2):,.0f} events/s)"
    return text


def markdown(rows: list[list[str]]) -> str:
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def ours_in(cases: Cases) -> list[str]:
    return list(dict.fromkeys(s for case in cases.values() for s in case if s.startswith(OURS)))


def short(system: str) -> str:
    return system.removeprefix(f"{OURS}, ")


def by_stream(topic: str, runs: list[Cases]) -> str:
    names = list(runs[0])
    rows = [[topic, *names, "geometric mean"]]
    for system in ours_in(runs[0]):
        columns = [*([name] for name in names), names]
        rows.append([short(system), *(ratios(runs, column, system) for column in columns)])
    times = [[run[name][TGN]["seconds"] for run in runs if TGN in run[name]] for name in names]
    rows.append([f"an epoch of {TGN}", *(" / ".join(map(duration, t)) for t in times), ""])
    return markdown(rows)


def table(topic: str, runs: list[Cases]) -> str:
    """A line for each case or, where the cases name a row and a column, a grid of ratios."""
    if topic in BY_STREAM:
        return by_stream(topic, runs)
    cases = runs[0]
    placed = {(e.get("row"), e.get("column")): n for n, c in cases.items() for e in c.values()}
    if (None, None) not in placed:
        lines, columns = (list(dict.fromkeys(axis)) for axis in zip(*placed, strict=True))
        grid = [
            [line, *(ratios(runs, [placed.get((line, column), "")]) for column in columns)]
            for line in lines
        ]
        return markdown([[topic, *columns], *grid])
    rows = [[topic, OURS, "peer", "peer's time", "ratio"]]
    for name, case in cases.items():
        peer = fastest_peer(case)
        beside = [peer["system"], described(peer)] if peer else ["", ""]
        for system in ours_in({name: case}):
            label = name + system.removeprefix(OURS)
            rows.append([label, described(case[system]), *beside, ratios(runs, [name], system)])
    return markdown(rows)


def draw(runs: dict[str, Cases]) -> None:
    """Training, by the vector level of each run."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(runs)
    systems = ours_in(next(iter(runs.values())))
    for index, (level, cases) in enumerate(runs.items()):
        means = [geometric_mean(speedup(case, s) for case in cases.values()) for s in systems]
        places = [place - 0.4 + (index + 0.5) * height for place in range(len(systems))]
        colour = ("#2563eb", "#93c5fd")[index]
        bars = axes.barh(places, means, 0.95 * height, color=colour, label=level)
        axes.bar_label(bars, fmt="{:.1f}×", padding=3)
    axes.set_yticks(range(len(systems)), [short(system).replace("`", "") for system in systems])
    axes.set(xlabel="events a second in training, as a multiple of PyG's TGN")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(DOCS / "speed.png", dpi=110)


def write(sections: dict[str, str]) -> None:
    page = DOCS / "benchmarks.md"
    text = page.read_text()
    for topic, body in sections.items():
        between = rf"(?s)(?<=<!-- {re.escape(topic)} -->\n).*?(?=<!-- end -->)"
        text = re.sub(between, lambda _, body=body: body + "\n", text, count=1)
    page.write_text(text)


def run_suites(arguments: list[str], environment: dict[str, str]) -> tuple[dict, int]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "results.json")
        where = [] if any(a.startswith("benchmarks") for a in arguments) else ["benchmarks"]
        options = ["-q", "--benchmark-quiet", f"--benchmark-json={file}", *where, *arguments]
        command = [sys.executable, "-m", "pytest", *options]
        # torch.compile would reuse code that it made for another vector level, and crash.
        environment = os.environ | environment | {"TORCHINDUCTOR_CACHE_DIR": folder}
        status = subprocess.call(command, stdout=sys.stderr, env=environment)
        if not (file.exists() and file.read_text()):
            raise SystemExit(status or 1)
        return json.loads(file.read_text()), status


def main(arguments: list[str]) -> int:
    import torch

    passed = [argument for argument in arguments if argument not in ("--write", "--native")]
    native = torch.backends.cpu.get_cpu_capability().replace("AVX512", "AVX-512")
    levels = {native: {}}
    if native == "AVX-512" and "--native" not in arguments:
        levels["AVX2"] = HELD_TO_AVX2
    runs, status = {}, 0
    for level, environment in levels.items():
        results, failed = run_suites(passed, environment)
        runs[level], status = collect(results), status or failed
    sections = {
        topic: table(topic, [run[topic] for run in runs.values()]) for topic in runs[native]
    }
    cpu = results["machine_info"]["cpu"]["brand_raw"]
    machine = f"{cpu}, {torch.get_num_threads()} threads, torch {torch.__version__}."
    sections["machine"] = f"{machine} Ratios are for {' / '.join(runs)}, and times for {native}."
    print("\n\n".join(sections.values()))
    if "--write" in arguments and status == 0:
        write(sections)
        if "training" in sections:
            draw({level: run["training"] for level, run in runs.items()})
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
