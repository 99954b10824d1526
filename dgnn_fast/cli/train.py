"""`train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dgnn_fast.cli.options import (
    DataArgument,
    JsonOption,
    OverwriteOption,
    option_group,
    reading_options,
)
from dgnn_fast.cli.output import ConsoleHooks, print_json, print_metrics, say
from dgnn_fast.settings import CHOICES, Settings


def _one_of(name: str, note: str = "") -> tuple[type, str]:
    first, *others = CHOICES[name]
    return str, f"{first} (if not given), {', '.join(others)}. {note}".rstrip()


TRAINING: dict[str, tuple[type, str]] = {
    "model": _one_of("model", "The last four learn from snapshots."),
    "task": _one_of("task"),
    "preset": _one_of("preset"),
    "protocol": _one_of("protocol", "How links in a stream are tested."),
    "every": (str, "A snapshot's width: 2h, 1d, or a number in the data's unit."),
    "validation": (float, "The share that chooses the epoch (0.15)."),
    "test": (float, "The share that gives the figures (0.15); may be 0."),
    "refit": (bool, "After testing, train the final weights on all the data."),
    "label_delay": (str, "How soon a label is known; makes earlier labels inputs. May be 0."),
    "max_gap": (str, "The longest believable pause between events, now and in live use."),
    "epochs": (int, "The most epochs for each stage of training."),
    "seed": (int, "The random seed (0)."),
    "device": (str, "auto (if not given), cpu, cuda or cuda:N."),
}
TUNING: dict[str, tuple[type, str]] = {
    "batch_size": (int, "Events in a batch, or windows of snapshots in a step."),
    "learning_rate": (float, "The optimiser's step size."),
    "patience": (int, "Epochs without a gain before training stops."),
    "width": (int, "The size of an embedding."),
    "dropout": (float, "The share of units dropped in training."),
    "precision": _one_of("precision"),
    "mails": (int, "Slots in a node's mailbox."),
    "neighbors": (int, "Recent neighbours that a mail travels to."),
    "hops": (int, "How far a mail travels."),
    "decay": (float, "What a mail is multiplied by at each hop."),
    "no_memory": (bool, "Leave out the node memory."),
    "no_positions": (bool, "Leave out the mails' positional encoding."),
    "max_pairs": (int, "Pairs that the history keeps before it forgets the stalest."),
    "window": (int, "Snapshots that an embedding looks back over."),
}


@reading_options
@option_group("tuning", "Tuning (the preset's value if not given)", TUNING)
@option_group("training", "Training", TRAINING)
def train(
    data: DataArgument,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to save the run in.")],
    training: dict[str, Any],
    tuning: dict[str, Any],
    reading: dict[str, Any],
    resume: Annotated[bool, typer.Option("--resume", help="Continue after a kill.")] = False,
    overwrite: OverwriteOption = False,
    seeds: Annotated[int, typer.Option(help="Train this often, for mean and deviation.")] = 1,
    as_json: JsonOption = False,
) -> None:
    """Train, test and save a model."""
    Settings(**training, **tuning)  # A mistake should not wait for torch to load.
    from dgnn_fast.training.fit import fit

    options = {**training, **tuning, **reading}
    try:
        with ConsoleHooks() as hooks:
            model = fit(
                data,
                out=out,
                resume=resume,
                overwrite=overwrite,
                seeds=seeds,
                hooks=hooks,
                **options,
            )
    except KeyboardInterrupt:
        say("Interrupted. Repeat the command with --resume to continue.")
        raise typer.Exit(130) from None
    say(f"Saved the run in {out}; see {out / 'report.html'}.")
    if as_json:
        return print_json({"run": str(out), "model": model.settings.model, **model.metrics})
    print_metrics(model.metrics, model.settings.model)
