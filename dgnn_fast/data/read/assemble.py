"""Events from a table whose columns have roles."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from dgnn_fast.data.clock import Clock
from dgnn_fast.data.events import Events
from dgnn_fast.data.features import FeatureTable, list_names
from dgnn_fast.data.ids import NodeIds
from dgnn_fast.data.read import cells, node_tables, numbering, rows, sides
from dgnn_fast.data.read.feature_columns import to_features
from dgnn_fast.data.read.layout import Layout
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


def assemble(layout: Layout, like: Reading | None) -> Events:
    table, roles, options = layout.table, layout.roles, layout.options
    if options.dst_separator and len(table):
        rows.split_lists(layout, options.dst_separator)
    ends = numbering.read_ids(roles["src"]), numbering.read_ids(roles["dst"])
    if options.dst_separator is None:
        rows.ask_about_lists(*ends)
    if options.bipartite is None:
        options.bipartite = sides.is_bipartite(*ends, table.name)
    times, snapshot_times = _event_times(layout, like.clock if like else None)
    event_ids, repeats = rows.find_repeats(layout, [ends[0].codes, times.exact, ends[1].codes])
    order: Any = np.delete(np.arange(len(table)), repeats) if len(repeats) else slice(None)
    times.exact = times.exact[order]
    if (times.exact[1:] < times.exact[:-1]).any():
        by_time = np.argsort(times.exact, kind="stable")
        times.exact, order = times.exact[by_time], order[by_time] if len(repeats) else by_time
        table.notes.append("rows were sorted by time")
    ids = like.ids.copy() if like else numbering.new_ids(*ends, options.bipartite)
    src, dst = numbering.number_nodes(ids, *ends, order)
    del ends
    time = times.offsets()
    parts: dict[str, Any] = {
        "features": _features(layout)[order],
        "undirected": bool(options.undirected),
        "snapshot_times": np.unique(time) if table.stated.get("snapshots") else snapshot_times,
        "exact_time": times.keep_if_rounded(time, table.notes),
        "event_ids": None if event_ids is None else event_ids[order],
    }
    if "weight" in roles:
        weight = cells.to_numbers(roles["weight"], ", as a weight must be")
        if blank := int(np.isnan(weight).sum()):
            table.notes.append(f"{blank:,} weights are gaps")
        parts["weight"] = weight[order].astype(np.float64, copy=False)
    if "label" in roles:
        read = cells.to_labels(roles["label"], options.label_threshold)
        labels, parts["classes"] = _as_earlier(*read, layout, "classes")
        parts["labels"] = labels[order]
    labelled = []
    if table.node_labels is not None:
        labelled = [node_tables.label_column(table.node_labels, ids, layout)]
    elif "src_label" in roles:
        by_row = np.full((2, len(table)), -1)
        by_row[:, order] = src, dst
        labelled = [(roles["src_label"], by_row[0]), (roles["dst_label"], by_row[1])]
    if labelled:
        read = node_tables.labels_by_node(labelled, len(ids))
        parts["node_labels"], parts["node_classes"] = _as_earlier(*read, layout, "node_classes")
    if table.node_features:
        parts["node_features"] = node_tables.join_features(ids, layout)
    return Events(src, dst, time, ids=ids, clock=times.clock, **parts)


def _event_times(layout: Layout, known: Clock | None) -> tuple[Times, np.ndarray | None]:
    """Each row's time, and the offset at which each snapshot file starts."""
    table, options, sizes = layout.table, layout.options, np.diff(layout.table.bounds)
    if "time" in layout.roles:
        times = read_times(layout.roles["time"], options, known)
        table.notes += times.notes
        if table.stamps is None or len(sizes) < 2 or not sizes.all():
            return times, None
        # Files with times of their own are snapshots too, if none reaches into the next.
        offsets, starts = times.offsets(), table.bounds[:-1]
        first, last = np.minimum.reduceat(offsets, starts), np.maximum.reduceat(offsets, starts)
        return times, first if (last[:-1] < first[1:]).all() else None
    if table.stamps is None:  # Only later input may be empty.
        return Times(np.empty(0, np.int64), known or Clock()), None
    if options.time_format is not None and table.stamps.kind == "date":
        raise InputError("--time-format is not needed: the dates are in the files' names")
    times = read_times(table.stamps, options, known)
    starts = times.offsets()
    table.stamps.refuse(np.diff(starts, prepend=-np.inf) == 0, "is the time of two files")
    return replace(times, exact=np.repeat(times.exact, sizes)), starts


def _as_earlier(labels: np.ndarray, classes: list, layout: Layout, key: str) -> tuple[Any, tuple]:
    """Labels in the classes of the run, where it has any."""
    earlier = (layout.saved or {}).get(key) or classes
    placed = labels if earlier is classes else reclass(labels, classes, earlier)
    if count := int(((labels >= 0) & (placed < 0)).sum()):
        layout.table.notes.append(
            f"{count:,} labels are of classes new to the run, and count as unknown"
        )
    return placed, tuple(earlier)


def _features(layout: Layout) -> FeatureTable:
    table, options, saved = layout.table, layout.options, layout.saved
    if table.edge_features is not None and options.features is None:
        layout.reasons.update(dict.fromkeys(layout.features, "the features come from an array"))
        layout.features, features = [], table.edge_features
    elif saved:
        features = _features_as_earlier(layout, saved)
    else:
        nodes = [part for part in table.node_features if not isinstance(part, np.ndarray)]
        for name in options.categories or ():
            if (
                not any(part.matches(name) for part in nodes)
                and table.find(name, "--categories") not in layout.features
            ):
                raise InputError(f"--categories: {name!r} is not among --features")
        categories = table.matches(*options.categories or ()) + list(
            filter(cells.is_category, layout.features)
        )
        features = to_features(layout.features, categories, len(table))
    if saved and list(features.names) != saved["feature_names"]:
        raise InputError(
            f"the run has the features [{list_names(saved['feature_names'])}], "
            f"but {table.name} has [{list_names(features.names)}]"
        )
    return features


def _features_as_earlier(layout: Layout, saved: dict[str, Any]) -> FeatureTable:
    """The run's features under the run's names: by name, else in the order given."""
    table, options, wanted = layout.table, layout.options, saved["features"]
    found = [table.matches(name) for name in wanted]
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
        return to_features(columns, categories, len(table))
    if options.features == [] or not len(table):
        return FeatureTable.gaps(len(table), saved["feature_names"], saved["categories"])
    raise InputError(
        f"the run needs the feature columns [{list_names(wanted)}], but {table.name} has "
        f"[{table.listing()}]; name them in that order with --features, or give --features '' "
        "to read them all as gaps"
    )
