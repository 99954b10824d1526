"""Events from a source whose columns have roles."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from dgnn_fast.data.clock import Clock
from dgnn_fast.data.events import Events
from dgnn_fast.data.features import FeatureTable, list_names
from dgnn_fast.data.ids import NodeIds
from dgnn_fast.data.read.cells import is_category, to_labels, to_numbers
from dgnn_fast.data.read.feature_columns import to_features
from dgnn_fast.data.read.layout import Layout
from dgnn_fast.data.read.node_tables import join_features, join_labels, labels_by_node
from dgnn_fast.data.read.numbering import new_ids, number_nodes, read_ids
from dgnn_fast.data.read.options import ReadOptions
from dgnn_fast.data.read.table import Source
from dgnn_fast.data.read.times import Times, read_times
from dgnn_fast.data.values import reclass
from dgnn_fast.errors import InputError


class Reading(Protocol):
    """How earlier input was read: an `Events`, or what a saved run kept of one."""

    @property
    def options(self) -> dict[str, Any]: ...

    @property
    def ids(self) -> NodeIds: ...

    @property
    def clock(self) -> Clock: ...


def assemble(source: Source, layout: Layout, options: ReadOptions, like: Reading | None) -> Events:
    """`options.bipartite` and `undirected` are settled by now. Notes go to the table's."""
    roles, notes = layout.roles, source.table.notes
    times, snapshot_times = event_times(source, layout, options, like)
    order = None
    if (times.exact[1:] < times.exact[:-1]).any():
        order = np.argsort(times.exact, kind="stable")
        times.exact = times.exact[order]
        notes.append("rows were sorted by time")
    rows = slice(None) if order is None else order
    ends = read_ids(roles["src"]), read_ids(roles["dst"])
    ids = like.ids.copy() if like else new_ids(*ends, bool(options.bipartite))
    src, dst = number_nodes(ids, *ends, order)
    del ends
    time = times.offsets()
    parts: dict[str, Any] = {"features": _features(source, layout, options, like)[rows]}
    if "weight" in roles:
        weight = to_numbers(roles["weight"], options.decimal, ", as a weight must be")
        if blank := int(np.isnan(weight).sum()):
            notes.append(f"{blank:,} weights are gaps")
        parts["weight"] = weight[rows].astype(np.float64, copy=False)
    if "label" in roles:
        read = to_labels(roles["label"], layout.threshold, options.decimal)
        labels, parts["classes"] = _as_earlier(*read, like, "classes", notes)
        parts["labels"] = labels[rows]
    read_nodes = None
    if source.node_labels is not None:
        read_nodes = join_labels(source.node_labels, ids, options.decimal, notes)
    elif "src_label" in roles:
        as_read = slice(None) if order is None else np.argsort(order)
        sides = [(roles["src_label"], src[as_read]), (roles["dst_label"], dst[as_read])]
        read_nodes = labels_by_node(sides, len(ids), options.decimal)
    if read_nodes:
        found = _as_earlier(*read_nodes, like, "node_classes", notes)
        parts["node_labels"], parts["node_classes"] = found
    if source.node_features:
        parts["node_features"] = join_features(
            source.node_features[0], source.node_labels, ids, options.decimal, notes
        )
    return Events(
        src,
        dst,
        time,
        ids=ids,
        clock=times.clock,
        undirected=bool(options.undirected),
        snapshot_times=np.unique(time) if source.stepped else snapshot_times,
        exact_time=_keep_if_rounded(times, time, notes),
        **parts,
    )


def event_times(
    source: Source, layout: Layout, options: ReadOptions, like: Reading | None
) -> tuple[Times, np.ndarray | None]:
    """Each row's time, and the offset at which each snapshot file starts."""
    known, notes = like.clock if like else None, source.table.notes
    if "time" in layout.roles:
        times = read_times(layout.roles["time"], options, known)
        notes += times.notes
        if source.stamps is None or len(source.sizes) < 2 or not all(source.sizes):
            return times, None
        # Files with times of their own are snapshots too, if none reaches into the next.
        offsets, starts = times.offsets(), np.cumsum([0, *source.sizes[:-1]])
        first, last = np.minimum.reduceat(offsets, starts), np.maximum.reduceat(offsets, starts)
        return times, first if (last[:-1] < first[1:]).all() else None
    if source.stamps is None:  # Only later input may be empty.
        return Times(np.empty(0, np.int64), known or Clock()), None
    if options.time_format is not None and source.stamps.kind == "date":
        raise InputError("--time-format is not needed: the dates are in the files' names")
    times = read_times(source.stamps, options, known)
    starts = times.offsets()
    source.stamps.refuse(np.diff(starts, prepend=-np.inf) == 0, "is the time of two files")
    return replace(times, exact=np.repeat(times.exact, source.sizes)), starts


def _keep_if_rounded(times: Times, offsets: np.ndarray, notes: list[str]) -> np.ndarray | None:
    exact = times.exact
    if (exact.dtype.kind == "M") != times.clock.dates:
        return None
    blocks = [slice(start, start + (1 << 20)) for start in range(0, len(exact), 1 << 20)]
    if all(np.array_equal(times.clock.times(offsets[block]), exact[block]) for block in blocks):
        return None
    if merged := int(((offsets[1:] == offsets[:-1]) & (exact[1:] != exact[:-1])).sum()):
        notes.append(
            f"{merged:,} times are closer to the one before than float64 resolves over this "
            "span; they keep their order, and count as ties"
        )
    return exact


def _as_earlier(
    labels: np.ndarray, classes: list[int | str], like: Reading | None, key: str, notes: list[str]
) -> tuple[np.ndarray, tuple[int | str, ...]]:
    """Labels in the classes of the run, where it has any."""
    earlier = like.options.get(key) if like else None
    if not earlier:
        return labels, tuple(classes)
    placed = reclass(labels, classes, earlier)
    if strangers := int(((labels >= 0) & (placed < 0)).sum()):
        notes.append(f"{strangers:,} labels are of classes new to the run, and count as unknown")
    return placed, tuple(earlier)


def _features(
    source: Source, layout: Layout, options: ReadOptions, like: Reading | None
) -> FeatureTable:
    table = source.table
    if source.edge_features is not None and options.features is None:
        layout.reasons.update(dict.fromkeys(layout.features, "the features come from an array"))
        layout.features = []
        features = source.edge_features
    elif like:
        features = _features_as_earlier(layout, options, like.options)
    else:
        asked = [table.find(name, "--categories") for name in options.categories or ()]
        if stray := [column.name for column in asked if column not in layout.features]:
            raise InputError(f"--categories: {stray[0]!r} is not among --features")
        categories = asked + [column for column in layout.features if is_category(column)]
        features = to_features(layout.features, categories, options.decimal, len(table))
    if like and list(features.names) != like.options["feature_names"]:
        raise InputError(
            f"the run has the features [{list_names(like.options['feature_names'])}], "
            f"but {table.name} has [{list_names(features.names)}]"
        )
    return features


def _features_as_earlier(
    layout: Layout, options: ReadOptions, saved: dict[str, Any]
) -> FeatureTable:
    """The run's features under the run's names: by name, else in the order given."""
    table, wanted = layout.table, saved["features"]
    named = defaultdict(list)  # One pass, as there may be thousands.
    for column in table.columns:
        named[column.name].append(column)
    found = [named[name] or table.matches(name) for name in wanted]
    given = options.features is not None or "feature" in (options.columns or ())
    if saved["weight"] in wanted and "weight" in layout.roles:
        place = wanted.index(saved["weight"])
        found[place] = [layout.roles["weight"]]
        if options.features is None and given:  # --columns has no way to call it a feature.
            layout.features.insert(place, found[place][0])
    if all(len(columns) == 1 for columns in found) and not given:
        layout.features = [columns[0] for columns in found]
    elif {column.name for column in layout.features} == set(wanted):
        layout.features.sort(key=lambda column: wanted.index(column.name))
    if len(layout.features) == len(wanted):
        columns = [replace(c, name=name) for c, name in zip(layout.features, wanted, strict=True)]
        categories = [column for column in columns if column.name in saved["categories"]]
        return to_features(columns, categories, options.decimal, len(table))
    if options.features == [] or not len(table):
        return FeatureTable.gaps(len(table), saved["feature_names"], saved["categories"])
    raise InputError(
        f"the run needs the feature columns [{list_names(wanted)}], but {table.name} has "
        f"[{table.listing()}]; name them in that order with --features, or give --features '' "
        "to read them all as gaps"
    )
