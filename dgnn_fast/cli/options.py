"""The arguments and options that several commands share."""

import functools
import inspect
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any

import typer

from dgnn_fast.errors import InputError

Command = Callable[..., None]

DATA_HELP = "Files, an archive, a folder, a public data set's name, or - for standard input."
DataArgument = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP, show_default=False)]
RunArgument = Annotated[
    Path, typer.Argument(metavar="RUN", help="The folder of a saved run.", show_default=False)
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace what --out holds.")]


def refuse_unused(options: dict[str, Any], reason: str) -> None:
    """An option that was given, but would not act, is a mistake."""
    for name, value in options.items():
        if value is not None:
            raise InputError(f"--{name.replace('_', '-')} {reason}")


def option_group(
    keyword: str, panel: str, options: dict[str, tuple[Any, str]]
) -> Callable[[Command], Command]:
    """A decorator that adds `options` to a command, and passes those given as the dict `keyword`.

    A `bool` is a flag; one named `no_x` gives `x=False`.
    """

    def parameter(name: str, kind: Any, text: str) -> inspect.Parameter:
        flag = "--" + name.replace("_", "-")
        value = {list[str]: "TEXT", list[float]: "NUMBER"}.get(kind)
        option = typer.Option(
            flag, help=text, metavar=value, rich_help_panel=panel, show_default=False
        )
        return inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, option],
        )

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**arguments: Any) -> None:
            given = {}
            for name in options:
                if (value := arguments.pop(name)) is not None:
                    if (key := name.removeprefix("no_")) in given:
                        raise InputError(f"give --{key} or --no-{key}, not both")
                    given[key] = value if key == name else not value
            command(**arguments, **{keyword: given})

        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.name != keyword]
        parameters += [parameter(name, *option) for name, option in options.items()]
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {p.name: p.annotation for p in parameters}
        return gathered

    return decorate


READING_OPTIONS: dict[str, tuple[type, str]] = {
    "columns": (str, "Roles by position, as time,src,dst; also weight, label, feature and _."),
    "src": (str, "The column of sources."),
    "dst": (str, "The column of destinations."),
    "time": (str, "The column of times, or its parts, as year,month,day."),
    "label": (str, "The column of labels."),
    "weight": (str, "The column of weights."),
    "features": (str, "The columns of edge features, as a,b; '' for none."),
    "categories": (str, "Feature columns that are categories, whatever they look like."),
    "label_threshold": (float, "A label above this is class 1."),
    "time_format": (str, "How dates are written, as %d/%m/%Y %H:%M."),
    "time_unit": (str, "The unit of numeric times: ns, us, ms, s, m, h, d or w."),
    "timezone": (str, "The zone of dates that name none, as Europe/Paris."),
    "bipartite": (bool, "Sources and destinations have separate ids."),
    "no_bipartite": (bool, "They share ids, whatever the header or comments suggest."),
    "undirected": (bool, "An event has no direction."),
    "no_undirected": (bool, "It has one, whatever the comments say."),
    "node_labels": (str, "A file with a fixed label for each node."),
    "node_features": (str, "A file with features for each node; twice for two kinds of node."),
    "decimal": (str, "The decimal mark, where 1,234 is in doubt: . or ,"),
    "encoding": (str, "The encoding of text that is not UTF-8, as cp1252."),
    "separator": (str, "What stands between cells, where that is not found, as :: or tab."),
    "dst_separator": (str, "What stands between several destinations in a cell; '' for nothing."),
    "event_id": (str, "The column of the events' own ids, which shows repeats; '' for none."),
    "skip_bad_rows": (bool, "Leave out, and count, the rows that cannot be used."),
}


def reading_options(command: Command) -> Command:
    """Gives a command `reading`, the keywords for `read_events`, and lets DATA be several paths."""

    @functools.wraps(command)
    def reading_command(reading: dict[str, Any], **arguments: Any) -> None:
        from dgnn_fast.data.read.options import Doubt, as_flags

        if "data" in arguments and len(paths := arguments["data"] or [None]) == 1:
            arguments["data"] = paths[0]
        try:
            command(**arguments, reading={k: _joined(k, given) for k, given in reading.items()})
        except Doubt as doubt:
            if sys.argv[1:2] != [command.__name__]:  # It was called from Python.
                raise
            complete = f"dgnn-fast {shlex.join(sys.argv[1:])} {as_flags(doubt.likely)}"
            raise InputError(f"{doubt}:\n  {complete}") from None

    own = dict(inspect.signature(command, eval_str=True).parameters)
    if "data" in own:
        argument = own["data"].annotation.__metadata__[0]
        several = list[str] if own["data"].default is own["data"].empty else list[str] | None
        own["data"] = own["data"].replace(annotation=Annotated[several, argument])
    reading_command.__signature__ = inspect.Signature([*own.values()])  # type: ignore[attr-defined]
    # Each takes a list, as the parser would else keep the last of several values without a word.
    repeatable = {
        name: (kind if kind is bool else GenericAlias(list, kind), text)
        for name, (kind, text) in READING_OPTIONS.items()
    }
    return option_group("reading", "Reading DATA", repeatable)(reading_command)


def _joined(name: str, given: Any) -> Any:
    """What an option means that may have been given several times."""
    values = list(dict.fromkeys(given)) if isinstance(given, list) else [given]
    if len(values) == 1:
        return values[0]
    if name not in ("features", "categories", "node_features"):
        shown = " and ".join(map(repr, values))
        raise InputError(f"--{name.replace('_', '-')} takes one value, but got {shown}")
    return values if name == "node_features" else ",".join(values)
