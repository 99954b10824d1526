"""What training on snapshots adds to the memory that the events take."""

from dgnn_fast.data import Events
from dgnn_fast.data.snapshots import Snapshot, distinct_pairs
from dgnn_fast.predictors.snapshots.encoder import Encoder
from dgnn_fast.runtime.budget import check_fits
from dgnn_fast.training.snapshots.windows import CACHE_BYTES

# The history is held twice, with the newest snapshot and without.
HISTORY_BYTES_PER_PAIR, HISTORY_BYTES_PER_NODE = 2 * 58, 2 * 72
GRAPH_BYTES_PER_PAIR = 160


def check_memory(events: Events, snapshots: list[Snapshot], encoder: Encoder) -> None:
    pairs = len(distinct_pairs(snapshots))
    active = sorted(len(snapshot.nodes) for snapshot in snapshots)
    row = 4 * encoder.inputs.dim
    window = row * sum(active[-encoder.model.span - 1 :])
    graphs = window + min(CACHE_BYTES, 4 * row * sum(active))
    graphs += GRAPH_BYTES_PER_PAIR * max(map(len, snapshots))
    history = pairs * HISTORY_BYTES_PER_PAIR + events.num_nodes * HISTORY_BYTES_PER_NODE
    needs = {
        "train on fewer events or nodes": history,
        "lower --every or --window": graphs,
        "lower --width": 16 * encoder.width * (events.num_nodes + active[-1]),
    }
    check_fits(f"training on {len(events):,} events and {events.num_nodes:,} nodes", needs)
