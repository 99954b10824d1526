"""The arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from dgnn_fast.errors import InputError

Command = Callable[..., None]

DATA_HELP = "A file, an archive, a folder of snapshot files, or a public data set's name."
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
    keyword: str, panel: str, options: dict[str, tuple[type, str]]
) -> Callable[[Command], Command]:
    """A decorator that adds `options` to a command, and passes those given as the dict `keyword`.

    A `bool` is a flag; one named `no_x` gives `x=False`.
    """

    def parameter(name: str, kind: Any, text: str) -> inspect.Parameter:
        flag = "--" + name.replace("_", "-")
        option = typer.Option(flag, help=text, rich_help_panel=panel, show_default=False)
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
    "time": (str, "The column of times."),
    "label": (str, "The column of labels."),
    "weight": (str, "The column of weights."),
    "features": (str, "The columns of edge features, as a,b; '' for none."),
    "categories": (str, "Feature columns that are categories, whatever they look like."),
    "label_threshold": (float, "A label above this is class 1."),
    "time_format": (str, "How dates are written, as %d/%m/%Y %H:%M."),
    "time_unit": (str, "The unit of numeric times: s, ms, us or ns."),
    "timezone": (str, "The zone of dates that name none, as Europe/Paris."),
    "bipartite": (bool, "Sources and destinations have separate ids."),
    "no_bipartite": (bool, "They share ids, whatever the header or comments suggest."),
    "undirected": (bool, "An event has no direction."),
    "no_undirected": (bool, "It has one, whatever the comments say."),
    "node_labels": (str, "A file with a fixed label for each node."),
    "node_features": (str, "A file with features for each node."),
    "decimal": (str, "The decimal mark, where 1,234 is in doubt: . or ,"),
    "encoding": (str, "The encoding of text that is not UTF-8, as cp1252."),
}

# The command takes `reading: dict[str, Any]`, the keywords for `read_events`.
reading_options = option_group("reading", "Reading DATA", READING_OPTIONS)
