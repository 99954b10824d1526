"""`demo`."""

from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import typer

from dgnn_fast.cli.options import DeviceOption, JsonOption
from dgnn_fast.cli.output import ConsoleHooks, print_json, print_metrics, print_table, say
from dgnn_fast.errors import InputError

if TYPE_CHECKING:
    from dgnn_fast.data import Events

GAINS = {"ap": "AP", "new_pair_hits_at_10": "hits@10 of first meetings"}


def demo(
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Save the run here.")] = None,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the stream to this .csv file.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace what --out or --write holds.")
    ] = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train, evaluate and predict on a built-in generated stream."""
    from dgnn_fast.data.generate import demo_stream
    from dgnn_fast.training.fit import fit

    events = demo_stream()
    if write is not None:
        write_stream(events, write, overwrite)
    say(events.summary)
    with ConsoleHooks() as hooks:
        model = fit(events, out=out, overwrite=overwrite and bool(out), hooks=hooks, device=device)
    alone = fit(events, model="history", refit=False).metrics["test"]
    source = events.ids.names(events.src[-1:]).tolist()[0]
    best = model.recommend(source, k=5)
    if as_json:
        found = [item._asdict() for item in best]
        return print_json(
            {**model.metrics, "history_alone": alone, "source": source, "recommendations": found}
        )
    print_metrics(model.metrics, model.settings.model_name)
    say("\nPair history alone, and then with the network:")
    for key, name in GAINS.items():
        say(f"  {name}: {alone[key]:.3f}, {model.metrics['test'][key]:.3f}")
    say("")
    print_table((f"next partner of {source}", "score"), best)
    if out is not None:
        say(f"\nSaved the run in {out}; see {out / 'report.html'}.")
    if write is None:
        say("\nOn your own data: dgnn-fast train events.csv --out runs/first")
    else:
        say(f"\nWrote the stream. Next: dgnn-fast train {quote(str(write))} --out runs/first")


def write_stream(events: "Events", path: Path, overwrite: bool = False) -> None:
    """A file of the same columns may be the user's own data, so only an equal one is replaced."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"--write must end in .csv; got {path}")
    frame = events.to_frame()
    frame["time"] = events.times().astype("datetime64[s]")
    content = frame.to_csv(index=False, lineterminator="\n").encode()
    if not overwrite and path.exists() and not _holds(path, content):
        raise InputError(f"{path} holds something else; choose another name, or add --overwrite")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _holds(path: Path, content: bytes) -> bool:
    return path.stat().st_size == len(content) and path.read_bytes() == content
