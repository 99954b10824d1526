"""What training on a stream adds to the memory that the events take."""

from __future__ import annotations

from dgnn_fast.nn.pair_history import DEFAULT_MAX_PAIRS
from dgnn_fast.ops import edge_profiles
from dgnn_fast.ops.pair_history import FEATURES, NODE_WORDS, PAIR_WORDS
from dgnn_fast.predictors.stream.blueprint import Blueprint
from dgnn_fast.predictors.stream.profiles import MAX_DIM
from dgnn_fast.runtime.budget import check_fits
from dgnn_fast.runtime.device import choose_device, seeded
from dgnn_fast.settings import Settings
from dgnn_fast.training.stream.examples import MAX_EVENTS, ROWS

WORKING_BYTES_PER_EVENT = 64  # Splits, negatives and batch plans.


def check_memory(
    num_events: int, num_nodes: int, feature_dim: int, settings: Settings, network: Blueprint | None
) -> None:
    work = f"training on {num_events:,} events and {num_nodes:,} nodes"
    copies = 2 if settings.protocol == "tgb" else 1  # Ranking works on a copy of the state.
    pairs = min(num_events, settings.max_pairs or DEFAULT_MAX_PAIRS)
    head_inputs = len(FEATURES) * (settings.with_history and settings.model != "edgebank")
    node_bytes = copies * 8 * NODE_WORDS
    if head_inputs and feature_dim and network:
        head_inputs += edge_profiles.output_size(min(feature_dim, MAX_DIM))
        node_bytes += copies * 8 * edge_profiles.row_size(min(feature_dim, MAX_DIM))
    examples = min(num_events, 2 * MAX_EVENTS) * ROWS * 2 * head_inputs
    working = num_events * WORKING_BYTES_PER_EVENT + num_nodes * node_bytes + examples
    needs = {
        "train on fewer events or nodes": working,
        # While the table doubles, its old rows are still there.
        "lower --max-pairs": (8 * copies + 4) * pairs * PAIR_WORDS,
    }
    if network:
        with seeded():
            per_node = sum(
                rows.nbytes for part in network.build(1).states() for rows in part.rows()
            )
        state = {"lower --width or --mails, or use --model history": copies * num_nodes * per_node}
        if (device := choose_device(settings.device)).type == "cuda":
            check_fits(work, state, device)
        needs |= state  # A GPU's state is made on the host, and saved from there.
    check_fits(work, needs)
