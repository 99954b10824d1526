"""What is peculiar to one publisher's files, a function for each."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.features import list_names
from dgnn_fast.data.read import cells, feature_columns, names, numbering
from dgnn_fast.data.read.files import File
from dgnn_fast.data.read.table import Column, Table, as_text
from dgnn_fast.errors import InputError

_ELLIPTIC = [f"elliptic_txs_{part}.csv" for part in ("edgelist", "features", "classes")]


def published(files: list[File], read: Callable[[File], Table]) -> Table | None:
    """The events of a folder or archive that is laid out as one publisher's are."""
    named = {re.sub(r"\.(gz|bz2|xz|zst)$", "", file.base): file for file in files}
    if _ELLIPTIC[0] in named and len(files) > 1:
        return _elliptic(*(read(named[name]) if name in named else None for name in _ELLIPTIC))
    if len(found := list(filter(dgb_arrays, files))) == 1:
        return _dgb(read(found[0]), *map(named.get, dgb_arrays(found[0])))
    main = [file for file in files if re.fullmatch(r"out\..+|edges\.csv|.+\.inter", file.base)]
    if len(main) != 1 or len(files) == 1:  # KONECT's, TGL's or RecBole's.
        return None
    table = read(main[0])
    table.notes.append(f"not read: {list_names(f.base for f in files if f is not main[0])}")
    return table


def dgb_arrays(events: File) -> list[str]:
    """DGB and DyGLib keep the features of `ml_NAME.csv`'s edges and nodes in these files."""
    match = re.fullmatch(r"(ml_.+)\.csv(\.\w+)?", events.base)
    return [f"{match[1]}.npy", f"{match[1]}_node.npy"] if match else []


def _dgb(table: Table, edges: File | None, nodes: File | None) -> Table:
    table.node_features, table.stated["bipartite"] = [nodes.matrix()] if nodes else [], False
    if edges:
        features = feature_columns.matrix_features(edges.name, edges.matrix())
        rows = cells.to_numbers(index := table.find("idx", "the edge features"))
        bad = ~((rows >= 0) & (rows < len(features)) & (rows == np.floor(rows)))
        index.refuse(bad, f"is no row of {edges.name}, which has {len(features):,}")
        table.edge_features = features[rows.astype(np.int64)]
    return table


def _elliptic(edges: Table | None, features: Table | None, labels: Table | None) -> Table:
    """An edge's time is the one step in which its two transactions live."""
    if not edges or not features or len(edges.columns) != 2 or len(features.columns) < 2:
        raise InputError(f"{_ELLIPTIC[0]} needs two ids a row, and {_ELLIPTIC[1]} an id and a step")
    nodes, steps = numbering.read_ids(features.columns[0]), features.columns.pop(1)
    step_of = pd.Series(cells.to_numbers(steps)).groupby(nodes.codes).first().set_axis(nodes.keys)
    ends = []
    for end in map(numbering.read_ids, edges.columns):
        ends.append(step_of.reindex(end.keys).to_numpy()[end.codes])
        end.column.refuse(np.isnan(ends[-1]), f"is not in {_ELLIPTIC[1]}")
    edges.columns.append(Column("time", pa.chunked_array([np.maximum(*ends)]), end.column.place))
    if labels and len(labels.columns) == 2:
        classes = labels.columns[1]  # Illicit stays class 1, the one that metrics are about.
        classes.data = pc.if_else(pc.equal(classes.data, "2"), "0", classes.data)
        edges.notes.append("node class 1 is illicit and 0 is licit")
    edges.node_features, edges.node_labels = [features], labels
    edges.stated |= {"snapshots": True, "bipartite": False}
    return edges


def sociopatterns(table: Table, roles: dict[str, Column]) -> None:
    """`time i j` may be followed by the class of each end."""
    if (
        len(columns := table.columns) == 5
        and [*map(roles.get, ("time", "src", "dst"))] == columns[:3]
    ):
        i, j, of_i, of_j = (as_text(column.sample).to_pylist() for column in columns[1:])
        fixed = len(set(zip(i + j, of_i + of_j, strict=True))) == len(set(i + j))
        if names.plain(columns[3].name) == "ci" if table.has_header else fixed:
            roles.update(src_label=columns[3], dst_label=columns[4])


def _konect(table: Table) -> None:
    """The first comment says what kind of graph it is; the rows are `src dst [weight] time`."""
    if kind := re.search(r"(?m)^%+ *(bip|sym|asym)\b", "\n".join(table.comments)):
        table.stated |= {"bipartite": kind[1] == "bip", "undirected": kind[1] == "sym"}
        table.stated |= {"src": "column 1", "dst": "column 2"}
        if len(table.columns) > 3 and table.columns[3].kind != "empty":
            table.stated |= {"weight": "column 3", "time": "column 4"}


def _snap(table: Table) -> None:
    if any(re.match(r"# *Undirected\b", comment) for comment in table.comments):
        table.stated["undirected"] = True


def _gephi(table: Table) -> None:
    """The column `Type` says whether the edges have a direction."""
    for column in table.matches("type"):
        said = {str(word).lower() for word in pc.unique(as_text(column.data))[:9]}
        if said in ({"directed"}, {"undirected"}):
            table.stated |= {"undirected": "undirected" in said, "unused": column.name}


def _darpa(table: Table) -> None:
    """Its logger wrote 1 August 1998 as 32 July for a few rows."""
    for days in [] if table.has_header else table.columns[2:3]:
        if re.fullmatch(r"0[67]/\d\d/1998-\d\d:\d\d", str(days.data[0])):
            wrong = [pc.sum(pc.starts_with(part, "07/32")).as_py() for part in days.data.chunks]
            days.data = pa.chunked_array(
                pc.replace_substring(part, "07/32", "08/01") if count else part
                for part, count in zip(days.data.chunks, wrong, strict=True)
            )
            table.notes += ["dates of 07/32/1998 were read as 1 August"] * any(wrong)


QUIRKS = (_konect, _snap, _gephi, _darpa)
