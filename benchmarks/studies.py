"""What each part of the published DGNN-MN is worth: `python -m benchmarks.studies`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.accuracy import FILES, print_header, print_row, runs, spread

PAPER = {"preset": "paper"}
VARIANTS: dict[str, dict[str, Any]] = {
    "DGNN-MN as published (10 neighbours)": PAPER,
    "without memory": {**PAPER, "memory": False},
    "without propagation": {**PAPER, "hops": 0},
    "without positional encoding": {**PAPER, "positions": False},
    "0 neighbours": {**PAPER, "neighbors": 0},
    "20 neighbours": {**PAPER, "neighbors": 20},
    "30 neighbours": {**PAPER, "neighbors": 30},
}


def plot(figures: dict[str, dict[str, list[float]]], path: Path) -> None:
    """`figures` holds each seed's test AP, by data set and variant."""
    figure = Figure(figsize=(3 + 3 * len(figures), 3.2), layout="constrained")
    panels = figure.subplots(1, len(figures), sharey=True, squeeze=False)[0]
    for panel, (name, variants) in zip(panels, figures.items(), strict=True):
        percent = 100 * np.array(list(variants.values()))
        panel.errorbar(percent.mean(axis=1), list(variants), xerr=percent.std(axis=1), fmt="o")
        panel.axvline(percent[0].mean(), color="grey", linewidth=0.8, zorder=0)
        panel.set(title=name, xlabel="test AP (%)")
        panel.grid(axis="y", alpha=0.3)
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=FILES, default=["UCI", "Wikipedia"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="cap each training, for a quicker look")
    parser.add_argument("--plot", type=Path, default=Path("studies.png"))
    arguments = parser.parse_args()

    figures: dict[str, dict[str, list[float]]] = {name: {} for name in arguments.data}
    print_header(("test AP (%)", *figures))
    for variant, settings in VARIANTS.items():
        for name, variants in figures.items():
            results = runs(name, arguments.seeds, epochs=arguments.epochs, **settings)
            variants[variant] = [run["test"]["ap"] for run in results]
        print_row((variant, *(spread(variants[variant]) for variants in figures.values())))
    plot(figures, arguments.plot)


if __name__ == "__main__":
    main()
