"""`predict --source` and `--all-sources`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dgnn_fast.cli.export import Columns
from dgnn_fast.cli.output import ConsoleHooks, id_column, say
from dgnn_fast.errors import InputError
from dgnn_fast.serving.model import Model

SOURCES_PER_CALL = 256


def recommendations(
    model: Model,
    named: list[str] | None,
    at: str | None,
    top: int,
    exclude_seen: bool,
    among_file: Path | None,
) -> Columns:
    """For the `named` sources, or for all."""
    ids = model.schema.ids
    sources: Any = ids.convert(named) if named else model.sources
    for source in np.array(sources, object)[ids.lookup(sources) < 0]:
        say(f"The run has not seen {source!r}, so this is its answer for any new node.")
    among, lists = among_file and _read_candidates(among_file, model), []
    with ConsoleHooks() as hooks:
        for start in range(0, len(sources), SOURCES_PER_CALL):
            piece = sources[start : start + SOURCES_PER_CALL]
            lists += model.recommend(piece, at, top, exclude_seen=exclude_seen, among=among)
            if len(sources) > SOURCES_PER_CALL:
                hooks.progress("sources", len(lists), len(sources))
    columns = {
        "node": id_column([item.node for best in lists for item in best]),
        "score": np.array([item.score for best in lists for item in best]),
    }
    if named and len(named) == 1:
        return columns
    sizes = list(map(len, lists))
    ranks = np.concatenate([np.arange(1, size + 1) for size in sizes])
    return {"source": id_column(sources).repeat(sizes), "rank": ranks, **columns}


def _read_candidates(file: Path, model: Model) -> list[str]:
    """One id a line. A first line that is no known id, above some that are, is a header."""
    try:
        table = pd.read_csv(file, header=None, dtype=str, keep_default_na=False)
    except ValueError as error:
        raise InputError(f"--among: {file} must hold one id a line ({error})") from None
    if table.shape[1] != 1:
        raise InputError(f"--among: {file} must hold one id a line, not {table.shape[1]} columns")
    names = [name for name in table[0].str.strip() if name]

    def is_known(name: str) -> bool:
        try:
            return model.schema.ids.lookup(name, "dst")[0] >= 0
        except InputError:
            return False

    if not any(known := list(map(is_known, names))):
        raise InputError(f"--among: the run has seen none of the ids in {file}")
    if not known[0]:
        say(f"Took {names.pop(0)!r}, the first line of {file}, as its header.")
    if unknown := len(names) - sum(known):
        say(f"The run has not seen {unknown:,} of the candidates, and ranks them as new nodes.")
    return names
