"""What each part of the default model is worth, on the validation period.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.ablations --movielens ml-100k.inter
"""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

import dgnn_fast
from benchmarks.accuracy import load, print_header, print_row
from benchmarks.next_item import RANKED, movielens, ours, protocol_of
from dgnn_fast.evaluation import on_the_way
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.training.stream.network import new_network, train_network

VARIANTS = {
    "the default": ({}, None),
    "without pair history": ({"history": False}, None),
    "without the network": ({"model": "history"}, None),
    "without replay": ({}, ("dgnn_fast.models.node_vectors.REPLAYS", 0)),
    "without place and age in attention": ({"positions": False}, None),
    "a ring of 8": ({"neighbors": 8}, None),
    "without mail": ({}, ("dgnn_fast.nn.Mailbox.propagate", lambda *_, **__: None)),
    "mail travels a hop further": ({"hops": 1}, None),
}


def on_validation(events, seed, ranked, options, patch):
    """The test part is cut off, and the validation part takes its place."""
    shares = {"validation": 0.01, "test": 0.15 / 0.85}
    with (
        mock.patch(*patch) if patch else nullcontext(),
        mock.patch.object(on_the_way, "RANKED_EVENTS", (ranked, ranked)),
    ):
        return ours(events[: int(0.85 * len(events))], seed, **shares, **options)[0]


def gain_from_a_memory(events):
    """Validation AP without and with the paper's network, LSTM memory and all, as a correction."""
    default, protocol = dgnn_fast.fit(events, refit=False)._predictor, protocol_of(events, 0)

    def logits(queries):
        default.reset()
        return Replay(default, protocol.stream).ask(queries)

    offsets = logits(protocol.validation_queries)
    settings = dgnn_fast.Settings(preset="paper", history=True, learning_rate=1e-3)
    network = new_network(protocol.train, events.num_nodes, None, settings)
    log = train_network(
        network,
        protocol.train,
        replace(settings, epochs=10, patience=3),
        Hooks(),
        lambda scorer: protocol.validate(scorer, offsets),
        logits,
    )
    return protocol.validation_ap(offsets), max(point["validation"] for point in log["curve"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--movielens", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=2)
    given = parser.parse_args()
    films, seeds = dgnn_fast.read_events(movielens(given.movielens)), range(given.seeds)
    print_header(("%", "MovieLens hits@10", "MovieLens MRR", "UCI AP"))
    for name, variant in VARIANTS.items():
        ranked = [on_validation(films, seed, RANKED, *variant) for seed in seeds]
        columns = [[run[metric] for run in ranked] for metric in ("hits_at_10", "mrr")]
        columns.append([on_validation(load("UCI"), seed, 1, *variant)["ap"] for seed in seeds])
        print_row((name, *(f"{100 * np.mean(values):.2f}" for values in columns)))
    print("UCI's AP without and with an LSTM memory:", gain_from_a_memory(load("UCI")))


if __name__ == "__main__":
    main()
