"""`train`."""

from dataclasses import fields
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
from dgnn_fast.settings import Settings, flag


def _flags(tuning: bool) -> dict[str, tuple[type, str]]:
    flags = {}
    for item in fields(Settings):
        if item.metadata.get("tuning", False) == tuning:
            rule, text = item.metadata["rule"], item.metadata["help"]
            if item.default is not None and rule.flag_type is not bool:
                text += f" It is {rule.wanted}, and {item.default} if not given."
            flags[item.name] = rule.flag_type, text
            if rule.flag_type is bool:
                flags[f"no_{item.name}"] = bool, f"The opposite of {flag(item.name)}."
    return flags


@reading_options
@option_group("tuning", "Tuning (the model's value if not given)", _flags(tuning=True))
@option_group("training", "Training", _flags(tuning=False))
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
        return print_json({"run": str(out), "model": model.settings.model_name, **model.metrics})
    print_metrics(model.metrics, model.settings.model_name)
