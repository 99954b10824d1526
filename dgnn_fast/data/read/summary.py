"""The line or two that tell a user how the input was read."""

from dgnn_fast.data.events import Events
from dgnn_fast.data.features import list_names
from dgnn_fast.data.read.layout import Layout


def describe(events: Events, layout: Layout, known: int | None) -> str:
    """`known` is how many nodes a saved run brought to later input."""
    roles, clock, table = layout.roles, events.clock, layout.table
    if not len(events):
        return f"Read no events from {table.name}."
    nodes = f"among {events.num_nodes:,} nodes"
    if known is not None:
        nodes = f"with {events.num_nodes - known:,} new nodes"
    graph = "bipartite " * events.bipartite + "undirected " * events.undirected
    spelled = f"dates as {clock.time_format}" if clock.time_format else "dates"
    time = roles["time"].title if "time" in roles else "in each file's name"
    first = (
        f"Read {len(events):,} {graph}events {nodes} from {table.name}: "
        f"src is {roles['src'].title}, dst is {roles['dst'].title}, time is {time} "
        f"({spelled if clock.dates else clock.unit or 'numbers'})."
    )
    details = []
    if "weight" in roles:
        details.append(f"weight is {roles['weight'].alias or roles['weight'].title}")
    if "label" in roles:
        threshold = layout.options.label_threshold
        split = "" if threshold is None else f" above {threshold:g}"
        details.append(f"label is {roles['label'].title}{split} ({len(events.classes)} classes)")
    for title, features in (("features", events.features), ("node features", events.node_features)):
        if features is not None and features.names:
            marked = [name + " (category)" * (name in features.levels) for name in features.names]
            details.append(f"{title}: {list_names(marked, limit=3 if len(marked) > 12 else 12)}")
    if events.node_labels is not None:
        labelled = int((events.node_labels >= 0).sum())
        details.append(f"{labelled:,} nodes have labels ({len(events.node_classes)} classes)")
    unused = [
        (column.name or "an unnamed column")
        + (f" ({why})" if (why := layout.reasons.get(column)) else "")
        for column in layout.free
        if column.name or column.kind != "empty"
    ]
    details += [f"unused: {list_names(unused, limit=20)}"] if unused else []
    second = "; ".join(details + table.notes)
    return f"{first}\n{second[0].upper()}{second[1:]}." if second else first
