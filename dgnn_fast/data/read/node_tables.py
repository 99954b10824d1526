"""Fixed labels and features of nodes, joined to node numbers by id."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dgnn_fast.data.features import FeatureTable, list_names
from dgnn_fast.data.ids import NodeIds
from dgnn_fast.data.read import cells, files, frames, names, numbering
from dgnn_fast.data.read.feature_columns import to_features
from dgnn_fast.data.read.layout import Layout
from dgnn_fast.data.read.sources import Opener
from dgnn_fast.data.read.table import Column, Table
from dgnn_fast.data.values import PLAIN_INTEGER, label_key, reclass
from dgnn_fast.errors import InputError

OPTIONS = ("node_labels", "node_features")


def each_source(given: Any) -> list[Any]:
    """A list of files or frames is several tables; a list of rows is one."""
    several = isinstance(given, list | tuple) and all(
        isinstance(item, os.PathLike | pd.DataFrame) or (isinstance(item, str) and "." in item)
        for item in given
    )
    return [] if given is None else list(given) if several else [given]


def open_node_tables(table: Table, opener: Opener, saved: dict[str, Any]) -> None:
    """Those that the user names, or else those that a saved run was read with."""
    for key in OPTIONS:
        given, what = each_source(getattr(opener.options, key)), key.replace("_", " ")
        if gone := [p for p in each_source(saved.get(key)) if not given and not Path(p).exists()]:
            table.notes.append(f"the run's {what} are no longer at {gone[0]}")
        elif given := given or each_source(saved.get(key)):
            opened = [_open(source, opener, f"the {what}") for source in given]
            if key == "node_labels" and len(opened) > 1:
                raise InputError("--node-labels takes one table")
            setattr(table, key, opened[0] if key == "node_labels" else opened)


def _open(source: Any, opener: Opener, name: str) -> Table | np.ndarray:
    """A table with a column of ids, or an array with a row for each id from 0."""
    if isinstance(source, str | os.PathLike):
        found = files.list_files(Path(source).expanduser(), opener.stack)
        if len(found) != 1:
            raise InputError(f"{name} in {source} must be one file")
        is_array = found[0].start().startswith(b"\x93NUMPY")
        table: Any = found[0].matrix() if is_array else opener.table(found[0])
        if not is_array and table.broken:
            raise InputError(table.broken[0])
        return table
    if isinstance(source, Mapping | pd.Series):
        rows = pd.DataFrame(list(source.items()), dtype=object)
        source = rows.set_axis(["node", name.removeprefix("the node ")], axis=1)
    if isinstance(source, pd.DataFrame) and source.index.name is None:
        has_ids = any(names.stem(str(title)) in ("node", "id") for title in source.columns)
        if not has_ids and (source.shape[1] == 1 or source.index.dtype.kind not in "iu"):
            source = source.rename_axis("node")
    is_table = hasattr(source, "columns")
    return opener.prepare(frames.frame_table(source, name)) if is_table else np.asarray(source)


def label_column(source: Any, ids: NodeIds, layout: Layout) -> tuple[Column, np.ndarray]:
    """The labels, and each one's node number."""
    if isinstance(source, np.ndarray):
        columns = {"node": np.arange(source.size), "label": source.ravel()}
        source = frames.frame_table(columns, "the node labels")
    nodes, rest = _match(source, ids, layout)
    named = [column for column in rest if names.plain(column.name) in names.LABELS]
    if len(named) != 1 and len(rest) > 1 and source.has_header:
        raise InputError(
            f"--node-labels: in {source.name} the label may be any of "
            f"{list_names(column.name for column in rest)}; name one `label`, or keep only it"
        )
    column = (named or rest)[0]
    layout.table.notes += [f"node labels are {column.title} of {source.name}"] * (len(rest) > 1)
    return column, nodes


def labels_by_node(parts: list[tuple[Column, np.ndarray]], count: int) -> tuple[np.ndarray, list]:
    """From columns of labels, each with its rows' node numbers (-1 for none). Rows must agree."""
    read = [(*cells.to_labels(column, None), column, nodes) for column, nodes in parts]
    present = {
        classes[label]
        for labels, classes, _, nodes in read
        for label in np.unique(labels[(nodes >= 0) & (labels >= 0)])
    }
    ordered = sorted(present, key=lambda value: (isinstance(value, str), value))
    merged, by_node = list({label_key(v): v for v in ordered}.values()), np.full(count, -1)
    for labels, classes, column, nodes in read:
        labels = reclass(labels, classes, merged)
        known = (nodes >= 0) & (labels >= 0)
        rows = np.flatnonzero(known & (by_node[nodes] < 0))[::-1]
        by_node[nodes[rows]] = labels[rows]
        column.refuse(known & (by_node[nodes] != labels), "differs from this node's earlier label")
    return by_node, merged


def join_features(ids: NodeIds, layout: Layout) -> FeatureTable:
    """Several tables stand side by side, each with gaps for the nodes that it lacks."""
    parts = [_features(ids, layout, place) for place in range(len(layout.table.node_features))]
    if absent := int(np.all([np.asarray(part.rows) < 0 for part in parts], axis=0).sum()):
        layout.table.notes.append(f"{absent:,} nodes have no features")
    if len(parts) == 1:
        return parts[0]
    titles: list[str] = []
    levels: dict[str, list[str]] = {}
    for place, part in enumerate(parts, 1):
        renamed = {name: f"{name}_{place}" if name in titles else name for name in part.names}
        titles += renamed.values()
        levels |= {renamed[name]: values for name, values in part.levels.items()}
    numbers, codes = map(np.hstack, zip(*(part.load() for part in parts), strict=True))
    return FeatureTable(tuple(titles), numbers, codes, levels)


def _features(ids: NodeIds, layout: Layout, place: int) -> FeatureTable:
    """A column named as the one in the table of labels is left out: labels are never inputs."""
    source, labels = layout.table.node_features[place], layout.table.node_labels
    if isinstance(source, np.ndarray):
        return _index_features(source, ids)
    nodes, rest = _match(source, ids, layout, place)
    rows, matched = np.full(len(ids), -1), np.flatnonzero(nodes >= 0)[::-1]
    rows[nodes[matched]] = matched
    again = (nodes >= 0) & (rows[nodes] != np.arange(len(nodes)))
    rest[0].refuse(again, "is about a node that has an earlier row too")
    barred = {c.name for c in rest if c.kind in ("empty", "date") or names.why_no_feature(c.name)}
    if any(column.name == "x" for column in rest):
        barred.discard("y")  # A coordinate, then.
    if isinstance(labels, Table) and labels.has_header and len(labels.columns) == 2:
        barred |= {column.name for column in labels.columns}
    if unused := [column.name for column in rest if column.name in barred]:
        layout.table.notes.append(f"unused in {source.name}: {list_names(unused)}")
    if not (columns := [column for column in rest if column.name not in barred]):
        raise InputError(f"--node-features: {source.name} has no column that is a feature")
    named = layout.saved.get("named_categories") if layout.saved else layout.options.categories
    asked = source.matches(*named or ())
    return to_features(columns, asked + list(filter(cells.is_category, columns)), len(nodes))[rows]


def _index_features(matrix: np.ndarray, ids: NodeIds) -> FeatureTable:
    matrix, rows = matrix[:, None] if matrix.ndim == 1 else matrix, ids.names()
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or np.isinf(matrix).any():
        raise InputError("an array of node features must be [nodes, features] finite numbers")
    if rows.dtype != np.int64 or len(np.unique(rows)) < len(rows):
        raise InputError(
            "an array of node features is indexed by id, so ids must be integers that differ "
            "between the two sides; give a table with a column of ids"
        )
    if len(outside := rows[(rows < 0) | (rows >= len(matrix))]):
        raise InputError(f"the node features have {len(matrix):,} rows, none for id {outside[0]}")
    return FeatureTable.from_matrix(matrix)[rows]


def _match(table: Table, ids: NodeIds, layout: Layout, place: int = 0) -> tuple[np.ndarray, list]:
    """Each row's node number, or -1, and the columns beside the ids."""
    columns = [column for column in table.columns if column.name or column is table.columns[0]]
    if len(columns) < 2 or not len(table):
        raise InputError(f"{table.name} needs rows of a node's id and its values")
    ends = [names.stem(layout.roles[end].name) for end in ("src", "dst")] * table.has_header
    usual = {"node", "id", *ends} | names.USERS | names.ITEMS
    key = next((column for column in columns if names.stem(column.name) in usual), columns[0])
    listed, notes = numbering.read_ids(key), layout.table.notes
    sides: list[np.ndarray] = []
    for text in ids.text:
        fits = np.array([text or bool(PLAIN_INTEGER.fullmatch(str(k))) for k in listed.keys])
        numbers, keys = np.full(len(fits), -1), np.array(listed.keys, object)[fits]
        numbers[fits] = ids.lookup(keys, "dst" if sides else "src")
        sides.append(numbers[listed.codes])
    nodes = np.maximum(*sides)
    # A run of format 1, which has no option `event_id`, knows such columns by their positions.
    by_position = layout.saved is not None and "event_id" not in layout.saved
    if not table.has_header and nodes[0] < 0 and not by_position:
        # A first row of words that is about no node, and shares none with other rows, is a header.
        first = [str(column.data[0]) for column in columns]
        alone = all(column.data[1:].index(column.data[0]).as_py() < 0 for column in columns)
        if alone and len(nodes) > 1 and all(cell[:1].isalpha() for cell in first):
            named = [replace(c, name=name) for c, name in zip(columns, first, strict=True)]
            (table := replace(table, columns=named, has_header=True)).keep(np.arange(1, len(nodes)))
            return _match(table, ids, layout, place)
    if ids.bipartite and ((sides[0] >= 0) & (sides[1] >= 0)).any():
        stem = names.stem(key.name)
        usual_names = names.USERS | names.SOURCES, names.ITEMS | names.DESTINATIONS
        by_name = [stem in {*ends[side : side + 1], *usual_names[side]} for side in (0, 1)]
        side = by_name.index(True) if any(by_name) else min(place, 1)
        nodes = sides[side]
        if not any(by_name):
            taken = f"the ids in {table.name} are taken as {('sources', 'destinations')[side]}"
            notes.append(f"{taken} (the name of their column, src or dst, says which)")
    if (nodes < 0).all():
        key.fail(0, "is no node of the events, nor is any other id in this column")
    if strangers := int((nodes < 0).sum()):
        notes.append(f"{strangers:,} rows of {table.name} are about nodes with no event")
    return nodes, [column for column in columns if column is not key]
