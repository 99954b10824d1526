"""`demo`."""

from pathlib import Path
from typing import Annotated

import typer

from dgnn_fast.cli.options import DeviceOption, JsonOption, OverwriteOption
from dgnn_fast.cli.output import ConsoleHooks, print_json, print_metrics, print_table, say

GAINS = ("ap", "new_pair_hits_at_10")


def demo(
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Save the run here.")] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train, evaluate and predict on a built-in generated stream."""
    from dgnn_fast.data.generate import demo_stream
    from dgnn_fast.training.fit import fit

    events = demo_stream()
    say(events.summary)
    with ConsoleHooks() as hooks:
        model = fit(events, out=out, overwrite=overwrite, hooks=hooks, device=device)
    alone = fit(events, model="history", refit=False).metrics["test"]
    source = events.ids.names(events.src[-1:]).tolist()[0]
    best = model.recommend(source, k=5)
    if as_json:
        found = [item._asdict() for item in best]
        return print_json(
            {**model.metrics, "history_alone": alone, "source": source, "recommendations": found}
        )
    print_metrics(model.metrics, model.settings.model_name)
    gains = (f"{key} {alone[key]:.3f} to {model.metrics['test'][key]:.3f}" for key in GAINS)
    say(f"\nThe network takes pair history's {', and its '.join(gains)}.\n")
    print_table((f"next partner of {source}", "score"), best)
    if out is not None:
        say(f"\nSaved the run in {out}; see {out / 'report.html'}.")
    say("\nOn your own data: dgnn-fast train events.csv --out runs/first")
