"""What is peculiar to one published data set, a function for each."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.read import cells, feature_columns, numbering
from dgnn_fast.data.read.files import File
from dgnn_fast.data.read.table import Column, Source, Table
from dgnn_fast.errors import InputError

ELLIPTIC = [f"elliptic_txs_{part}.csv" for part in ("edgelist", "features", "classes")]


def dgb_arrays(events: File) -> list[str]:
    """DGB and DyGLib keep the features of `ml_NAME.csv`'s edges and nodes in these files."""
    match = re.fullmatch(r"(ml_.+)\.csv(\.\w+)?", events.base)
    return [f"{match[1]}.npy", f"{match[1]}_node.npy"] if match else []


def dgb(table: Table, edges: File | None, nodes: File | None) -> Source:
    source = Source(table, node_features=[nodes.matrix()] if nodes else [])
    if edges:
        features = feature_columns.matrix_features(edges.name, edges.matrix())
        rows = cells.to_numbers(index := table.find("idx", "the edge features"), None)
        bad = ~((rows >= 0) & (rows < len(features)) & (rows == np.floor(rows)))
        index.refuse(bad, f"is no row of {edges.name}, which has {len(features):,}")
        source.edge_features = features[rows.astype(np.int64)]
    return source


def elliptic(edges: Table | None, features: Table | None, labels: Table | None) -> Source:
    """An edge's time is the one step in which its two transactions live."""
    if not edges or not features or len(edges.columns) != 2 or len(features.columns) < 2:
        raise InputError(f"{ELLIPTIC[0]} needs rows of two ids, and {ELLIPTIC[1]} an id and a step")
    nodes, steps = numbering.read_ids(features.columns[0]), features.columns.pop(1)
    step_of = pd.Series(cells.to_numbers(steps, None)).groupby(nodes.codes).first()
    ends = []
    for end in map(numbering.read_ids, edges.columns):
        ends.append(step_of.set_axis(nodes.keys).reindex(end.keys).to_numpy()[end.codes])
        end.column.refuse(np.isnan(ends[-1]), f"is not in {ELLIPTIC[1]}")
    edges.columns.append(Column("time", pa.chunked_array([np.maximum(*ends)]), end.column.place))
    if labels and len(labels.columns) == 2:
        classes = labels.columns[1]  # Illicit stays class 1, the one that metrics are about.
        classes.data = pc.if_else(pc.equal(classes.data, "2"), "0", classes.data)
        edges.notes.append("node class 1 is illicit and 0 is licit")
    return Source(edges, node_features=[features], node_labels=labels, stepped=True)


def darpa(table: Table) -> None:
    """Its logger wrote 1 August 1998 as 32 July for a few rows."""
    for days in table.columns[2:3] if len(table) and not table.has_header else []:
        if re.fullmatch(r"0[67]/\d\d/1998-\d\d:\d\d", str(days.data[0])):
            wrong = pc.sum(pc.starts_with(days.data, "07/32/1998")).as_py()
            days.data = pc.replace_substring(days.data, "07/32/1998", "08/01/1998")
            table.notes += [f"{wrong:,} dates of 07/32/1998 were read as 1 August"] * bool(wrong)
