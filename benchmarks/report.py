"""Runs the speed suites, and prints each case beside its fastest peer.

    python -m benchmarks.report [--write] [pytest arguments, such as benchmarks/bench_ops.py]

With --write, the tables replace those in docs/benchmarks.md, and the chart is drawn again.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
OURS = "dgnn_fast"

Case = dict[str, dict]  # by system: its median seconds, and what else the benchmark noted


def collect(results: dict) -> dict[str, dict[str, Case]]:
    topics: dict[str, dict[str, Case]] = defaultdict(lambda: defaultdict(dict))
    for result in results["benchmarks"]:
        topic, case = result["group"].split(": ", 1)
        noted = result["extra_info"]
        topics[topic][case][noted["system"]] = {**noted, "seconds": result["stats"]["median"]}
    return topics


def fastest_peer(case: Case) -> dict | None:
    peers = [entry for system, entry in case.items() if not system.startswith(OURS)]
    return min(peers, key=lambda entry: entry["seconds"], default=None)


def ratio(case: Case, system: str = OURS) -> str:
    peer = fastest_peer(case)
    if peer is None or system not in case:
        return ""
    times = peer["seconds"] / case[system]["seconds"]
    return f"{times:.{2 if times < 2 else 1}f}×"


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


def table(topic: str, cases: dict[str, Case]) -> str:
    """A line for each case or, where the cases name a row and a column, a grid of ratios."""
    placed = {(e.get("row"), e.get("column")): c for c in cases.values() for e in c.values()}
    if (None, None) not in placed:
        lines, columns = (list(dict.fromkeys(axis)) for axis in zip(*placed, strict=True))
        grid = [[line, *(ratio(placed.get((line, c), {})) for c in columns)] for line in lines]
        return markdown([[topic, *columns], *grid])
    rows = [[topic, OURS, "peer", "peer's time", "ratio"]]
    for name, case in cases.items():
        peer = fastest_peer(case)
        beside = [peer["system"], described(peer)] if peer else ["", ""]
        for system in (system for system in case if system.startswith(OURS)):
            label = name + system.removeprefix(OURS)
            rows.append([label, described(case[system]), *beside, ratio(case, system)])
    return markdown(rows)


def draw(topics: dict[str, dict[str, Case]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, topic in zip(
        figure.subplots(1, 2, sharey=True), ("training", "inference"), strict=True
    ):
        cases = list(topics[topic].values())
        for shift, system, colour in ((-0.2, OURS, "#2563eb"), (0.2, "PyG TGN", "#9ca3af")):
            rates = [case[system]["events"] / case[system]["seconds"] / 1e3 for case in cases]
            places = [place + shift for place in range(len(cases))]
            bars = axes.barh(places, rates, 0.38, color=colour, label=system)
            if system == OURS:
                axes.bar_label(bars, list(map(ratio, cases)), padding=3)
        axes.set_yticks(range(len(cases)), list(topics[topic]))
        axes.set(xlabel=f"{topic}, thousand events a second", ylim=(len(cases) - 0.5, -0.5))
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    figure.savefig(DOCS / "speed.png", dpi=110)


def write(sections: dict[str, str]) -> None:
    page = DOCS / "benchmarks.md"
    text = page.read_text()
    for topic, body in sections.items():
        between = rf"(?s)(?<=<!-- {re.escape(topic)} -->\n).*?(?=<!-- end -->)"
        text = re.sub(between, lambda _, body=body: body + "\n", text, count=1)
    page.write_text(text)


def main(arguments: list[str]) -> int:
    passed = [argument for argument in arguments if argument != "--write"]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "results.json")
        where = [] if any(a.startswith("benchmarks") for a in passed) else ["benchmarks"]
        options = ["-q", "--benchmark-quiet", f"--benchmark-json={file}", *where, *passed]
        status = subprocess.call([sys.executable, "-m", "pytest", *options], stdout=sys.stderr)
        results = json.loads(file.read_text() or "null") if file.exists() else None
    if not results:
        return status or 1
    topics = collect(results)
    sections = {topic: table(topic, cases) for topic, cases in topics.items()}
    print("\n\n".join(sections.values()))
    if "--write" in arguments and status == 0:
        import torch

        cpu = results["machine_info"]["cpu"]["brand_raw"]
        machine = f"{cpu}, {torch.get_num_threads()} threads, torch {torch.__version__}."
        write({"machine": machine, **sections})
        if {"training", "inference"} <= topics.keys():
            draw(topics)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
