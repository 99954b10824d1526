"""Refuses, before it starts, a training job that would not fit in memory."""

from __future__ import annotations

import os
from pathlib import Path

import psutil

from dgnn_fast.errors import InputError
from dgnn_fast.nn.pair_history import DEFAULT_MAX_PAIRS
from dgnn_fast.ops import edge_profiles
from dgnn_fast.ops.pair_history import FEATURES, NODE_WORDS, PAIR_WORDS
from dgnn_fast.tasks.settings import Settings
from dgnn_fast.tasks.stream.history.examples import MAX_EVENTS, ROWS
from dgnn_fast.tasks.stream.history.profiles import MAX_DIM
from dgnn_fast.tasks.stream.network.training import network_preset

WORKING_BYTES_PER_EVENT = 80  # Splits, negatives and batch plans.
CONTAINER = Path("/sys/fs/cgroup")


def check_memory(num_events: int, num_nodes: int, feature_dim: int, settings: Settings) -> None:
    """The events are in memory already; this counts what training adds."""
    needs = memory_needs(num_events, num_nodes, feature_dim, settings)
    # Every process on a machine holds its own copy.
    needed = sum(needs.values()) * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    available = available_memory()
    if needed > available:
        raise InputError(
            f"training on {num_events:,} events and {num_nodes:,} nodes needs about "
            f"{needed / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB is available; "
            f"{max(needs, key=needs.__getitem__)}"
        )


def memory_needs(
    num_events: int, num_nodes: int, feature_dim: int, settings: Settings
) -> dict[str, int]:
    """Bytes, by the advice that lowers them."""
    copies = 2 if settings.protocol == "tgb" else 1  # Ranking works on a copy of the state.
    # EdgeBank keeps a history of its own, beside the model's.
    histories = copies + (settings.preset != "paper")
    pairs = min(num_events, settings.max_pairs or DEFAULT_MAX_PAIRS)
    head_inputs = len(FEATURES) * (settings.preset != "paper" and settings.model != "edgebank")
    node_bytes = histories * 8 * NODE_WORDS
    if head_inputs and feature_dim and settings.model == "dgnn-mn":
        head_inputs += edge_profiles.output_size(min(feature_dim, MAX_DIM))
        node_bytes += copies * 8 * edge_profiles.row_size(min(feature_dim, MAX_DIM))
    examples = min(num_events, MAX_EVENTS) * ROWS * 2 * head_inputs
    working = num_events * WORKING_BYTES_PER_EVENT + num_nodes * node_bytes + examples
    needs = {
        "train on fewer events or nodes": working,
        "lower --max-pairs": histories * pairs * 8 * PAIR_WORDS,
    }
    if settings.model == "dgnn-mn":
        preset = network_preset(settings)
        per_node = (
            4 * ((preset.mails + 4) * preset.width + feature_dim) + 16 * preset.neighbors + 140
        )
        needs["lower --width or --mails, or use --model history"] = copies * num_nodes * per_node
    return needs


def available_memory() -> int:
    """The least of what the machine, a container's limit and `ulimit -v` leave."""
    process = psutil.Process()
    left = [psutil.virtual_memory().available]
    limit = CONTAINER / "memory.max"
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        left.append(int(text) - process.memory_info().rss)
    if hasattr(process, "rlimit"):
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            left.append(address_space - process.memory_info().vms)
    return max(0, min(left))
