"""Fixed labels and features of nodes, joined to node numbers by id."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from dgnn_fast.data.features import FeatureTable, list_names
from dgnn_fast.data.ids import NodeIds, Side
from dgnn_fast.data.read import names
from dgnn_fast.data.read.cells import is_category, to_labels
from dgnn_fast.data.read.feature_columns import to_features
from dgnn_fast.data.read.files import list_files
from dgnn_fast.data.read.frames import frame_table
from dgnn_fast.data.read.numbering import read_ids
from dgnn_fast.data.read.sources import Opener
from dgnn_fast.data.read.table import Column, Table
from dgnn_fast.data.values import PLAIN_INTEGER, label_key, reclass
from dgnn_fast.errors import InputError


def open_node_table(source: Any, opener: Opener, option: str) -> Table | np.ndarray:
    """A table with a column of ids, or an array with a row for each id from 0."""
    if isinstance(source, (str, os.PathLike)):
        files = list_files(Path(source).expanduser(), opener.stack)
        if len(files) != 1:
            raise InputError(f"{option}: {source} must be one file")
        is_array = files[0].start().startswith(b"\x93NUMPY")
        return files[0].matrix() if is_array else opener.table(files[0])
    if isinstance(source, (Mapping, pd.Series)):
        values = [value for _, value in source.items()]
        source = {"node": list(source.keys()), option.removeprefix("--node-"): values}
        return frame_table(pd.DataFrame(source, dtype=object), option)
    if isinstance(source, pd.DataFrame) and source.index.name is None:
        has_ids = any(names.stem(str(name)) in ("node", "id") for name in source.columns)
        if not has_ids and (source.shape[1] == 1 or source.index.dtype.kind not in "iu"):
            source = source.rename_axis("node")
    if hasattr(source, "columns"):
        return frame_table(source, option)
    return np.asarray(source)


def join_labels(
    source: Table | np.ndarray, ids: NodeIds, decimal: str | None, notes: list[str]
) -> tuple[np.ndarray, list[int | str]]:
    if isinstance(source, np.ndarray):
        source = frame_table(
            {"node": np.arange(source.size), "label": source.ravel()}, "the node labels"
        )
    nodes, rest = _match(source, ids, notes)
    named = [column for column in rest if names.plain(column.name) in names.LABELS]
    if len(named) != 1 and len(rest) > 1 and source.has_header:
        raise InputError(
            f"--node-labels: in {source.name} the label may be any of "
            f"{list_names(column.name for column in rest)}; name one `label`, or keep only it"
        )
    column = (named or rest)[0]
    if len(rest) > 1:
        notes.append(
            f"node labels are {column.title} of {source.name}; its other columns are unused"
        )
    return labels_by_node([(column, nodes)], len(ids), decimal)


def labels_by_node(
    parts: list[tuple[Column, np.ndarray]], num_nodes: int, decimal: str | None
) -> tuple[np.ndarray, list[int | str]]:
    """From columns of labels, each with its rows' node numbers (-1 for none). Rows must agree."""
    read = [to_labels(column, None, decimal) for column, _ in parts]
    present = {
        classes[label]
        for (labels, classes), (_, nodes) in zip(read, parts, strict=True)
        for label in np.unique(labels[(nodes >= 0) & (labels >= 0)])
    }
    ordered = sorted(present, key=lambda value: (isinstance(value, str), value))
    merged = list({label_key(value): value for value in ordered}.values())
    by_node = np.full(num_nodes, -1, np.int64)
    for (labels, classes), (column, nodes) in zip(read, parts, strict=True):
        labels = reclass(labels, classes, merged)
        known = (nodes >= 0) & (labels >= 0)
        rows = np.flatnonzero(known & (by_node[nodes] < 0))[::-1]
        by_node[nodes[rows]] = labels[rows]
        column.refuse(known & (by_node[nodes] != labels), "differs from this node's earlier label")
    return by_node, merged


def join_features(
    source: Table | np.ndarray,
    labels: Table | np.ndarray | None,
    ids: NodeIds,
    decimal: str | None,
    notes: list[str],
) -> FeatureTable:
    """A column named as the one in the table of `labels` is left out: labels are never inputs."""
    if isinstance(source, np.ndarray):
        return _index_features(source, ids)
    nodes, rest = _match(source, ids, notes)
    rows = np.full(len(ids), -1, np.int64)
    matched = np.flatnonzero(nodes >= 0)[::-1]
    rows[nodes[matched]] = matched
    if len(again := matched[rows[nodes[matched]] != matched]):
        raise InputError(f"{rest[0].place(int(again[-1]))}: this node has an earlier row too")
    barred = {c.name for c in rest if c.kind in ("empty", "date") or names.why_no_feature(c.name)}
    if any(column.name == "x" for column in rest):
        barred.discard("y")  # A coordinate, then.
    if isinstance(labels, Table) and labels.has_header and len(labels.columns) == 2:
        barred |= {column.name for column in labels.columns}
    columns = [column for column in rest if column.name not in barred]
    if unused := [column.name or "(unnamed)" for column in rest if column not in columns]:
        notes.append(f"unused in {source.name}: {list_names(unused)}")
    if not columns:
        raise InputError(f"--node-features: {source.name} has no column that is a feature")
    if absent := int((rows < 0).sum()):
        notes.append(f"{absent:,} nodes have no features")
    categories = [column for column in columns if is_category(column)]
    return to_features(columns, categories, decimal, len(source))[rows]


def _index_features(matrix: np.ndarray, ids: NodeIds) -> FeatureTable:
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or np.isinf(matrix).any():
        raise InputError("an array of node features must be [nodes, features] finite numbers")
    rows = ids.names()
    if rows.dtype != np.int64 or len(np.unique(rows)) < len(rows):
        raise InputError(
            "an array of node features is indexed by id, so ids must be integers that differ "
            "between the two sides; give a table with a column of ids"
        )
    if len(outside := rows[(rows < 0) | (rows >= len(matrix))]):
        raise InputError(
            f"the node features have {len(matrix):,} rows, and none for id {outside[0]}"
        )
    return FeatureTable.from_matrix(matrix)[rows]


def _match(table: Table, ids: NodeIds, notes: list[str]) -> tuple[np.ndarray, list[Column]]:
    """Each row's node number, or -1, and the columns beside the ids."""
    columns = [column for column in table.columns if column.name or column is table.columns[0]]
    if len(columns) < 2 or not len(table):
        raise InputError(f"{table.name} needs rows of a node's id and its values")
    usual = {"node", "id"} | names.USERS | names.ITEMS
    key = next((column for column in columns if names.stem(column.name) in usual), columns[0])
    listed = read_ids(key)
    sides = []
    for side, text in zip(get_args(Side), ids.text, strict=True):
        fits = np.array([text or bool(PLAIN_INTEGER.fullmatch(str(k))) for k in listed.keys])
        numbers = np.full(len(fits), -1, np.int64)
        numbers[fits] = ids.lookup(
            [k for k, fit in zip(listed.keys, fits, strict=True) if fit], side
        )
        sides.append(numbers[listed.codes])
    if ids.bipartite and ((sides[0] >= 0) & (sides[1] >= 0)).any():
        items = names.stem(key.name) in names.ITEMS | names.DESTINATIONS
        nodes = sides[items]
        notes.append(
            f"the ids in {table.name} are taken as {'destinations' if items else 'sources'} "
            "(the name of their column, src or dst, says which)"
        )
    else:
        nodes = np.maximum(*sides)
    if (nodes < 0).all():
        key.fail(0, "is no node of the events, nor is any other id in this column")
    if strangers := int((nodes < 0).sum()):
        notes.append(f"{strangers:,} rows of {table.name} are about nodes with no event")
    return nodes, [column for column in columns if column is not key]
