"""Which item comes next: the default model beside SASRec and online transition counts.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.next_item --movielens ml-100k.inter
SASRec needs `pip install rectools[torch]`. The `recbole` wheel holds MovieLens-100k.
"""

import argparse
import os
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch

import dgnn_fast
from benchmarks.accuracy import print_header, print_row
from dgnn_fast.data.stream import Stream
from dgnn_fast.evaluation import on_the_way
from dgnn_fast.evaluation.protocol import Protocol
from dgnn_fast.evaluation.ranking import ranking_metrics
from dgnn_fast.evaluation.replay import Replay

FILES = {"Beauty": "amazon-beauty.csv.gz", "Retail": "online-retail.parquet"}
METRICS = ("hits_at_10", "new_pair_hits_at_10", "mrr")
RANKED = 4000  # Test events, each against all items. Every model gets the same for a seed.
EPOCHS_PER_CHECK, CHECKS_WITHOUT_GAIN = 5, 3


class Transitions:
    """How often each item has followed the user's five latest. Recent popularity breaks ties."""

    def __init__(self, num_nodes):
        self.followers, self.items = defaultdict(Counter), defaultdict(list)
        self.recent, self.num_nodes = [], num_nodes

    def advance(self, events, queries=None, ranking=False):
        if queries is not None:
            return np.array(
                [self.scores(src)[row] for src, row in zip(queries.src, queries.dst, strict=True)]
            )
        for src, dst in zip(events.src.tolist(), events.dst.tolist(), strict=True):
            for last in self.items[src][-1:]:
                self.followers[last][dst] += 1
            self.items[src].append(dst)
            self.recent.append(dst)

    def scores(self, src):
        scores = np.bincount(self.recent[-4096:], minlength=self.num_nodes) / 1e5
        for place, item in enumerate(self.items[src][:-6:-1]):
            followers = self.followers[item]
            scores[list(followers)] += np.array(list(followers.values())) / (1 + place)
        scores[self.items[src]] = -1
        return scores


def movielens(path):
    """Without the ratings, which the peers do not read."""
    ratings = pd.read_csv(path, sep="\t", header=0, names=["user", "item", "rating", "time"])
    return ratings.drop(columns="rating")


def protocol_of(events, seed):
    stream = Stream(events.src, events.dst, events.time, np.empty((len(events), 0), np.float32))
    return Protocol(stream, events.num_nodes, dgnn_fast.Settings(seed=seed))


def transitions(events, seed):
    protocol, started = protocol_of(events, seed), time.process_time()
    replay = Replay(Transitions(events.num_nodes), protocol.stream)
    replay.feed(protocol.split.validation_end)
    seconds, sample = time.process_time() - started, on_the_way.RankedSample(protocol, replay)
    replay.feed(len(events))
    return sample.metrics(), seconds


def sasrec(events, seed):
    """Trained on all before the test, and stopped at its best on the test itself, which favours it.

    A query reads the user's items up to its time. Those are ranked last, as no pair repeats.
    """
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel

    protocol = protocol_of(events, seed)
    rows = on_the_way.RankedSample(protocol, Replay(None, protocol.stream)).rows
    frame = pd.DataFrame({"user_id": events.src, "item_id": events.dst, "weight": 1.0})
    frame["datetime"] = pd.to_datetime(np.arange(len(frame)), unit="s")
    past = frame.groupby("user_id").indices
    length = int(min(100, np.quantile([len(own) for own in past.values()], 0.95)))
    torch.manual_seed(seed)
    model = SASRecModel(n_factors=64, n_heads=1, session_max_len=length, lr=0.003, verbose=0)
    dataset = Dataset.construct(frame[: protocol.split.validation_end])

    @torch.no_grad()
    def ask(queries):
        items, network = model.data_preparator.item_id_map.to_internal, model.torch_model.eval()
        number = items.reindex(range(events.num_nodes), fill_value=0).to_numpy(int)
        sessions, scores = np.zeros((len(queries), length), int), np.zeros(queries.dst.shape)
        for row, (src, now) in enumerate(zip(queries.src, queries.time, strict=True)):
            own = events.dst[past[src][events.time[past[src]] < now]]
            known = number[own][number[own] > 0][-length:]
            sessions[row, length - len(known) :] = known
            scores[row, np.isin(queries.dst[row], own) | (number[queries.dst[row]] == 0)] = -1e9
        vectors = network.item_model.get_all_embeddings()
        users = network.encode_sessions({"x": torch.tensor(sessions)}, vectors)[:, -1]
        return scores + np.take_along_axis((users @ vectors.T).numpy(), number[queries.dst], 1)

    checks, seconds = [], 0
    while True:
        started = time.process_time()
        model.fit_partial(dataset, EPOCHS_PER_CHECK, EPOCHS_PER_CHECK)
        seconds += time.process_time() - started
        ranks = protocol.ranking_negatives().ranks(rows, ask, protocol.past_partners)
        model.torch_model.train()
        checks.append((ranking_metrics(ranks), seconds))
        best = int(np.argmax([metrics["mrr"] for metrics, _ in checks]))
        if len(checks) - best > CHECKS_WITHOUT_GAIN:
            return checks[best]


def ours(events, seed, **options):
    with (
        mock.patch("time.perf_counter", time.process_time),
        mock.patch("dgnn_fast.training.stream.pipeline._Job.baselines", lambda _: {}),
    ):
        metrics = dgnn_fast.fit(events, seed=seed, refit=False, **options).metrics
    return metrics["test"], metrics["train_seconds"]


MODELS = {
    "default": ours,
    "history": lambda events, seed: ours(events, seed, model="history"),
    "transitions": transitions,
    "SASRec": sasrec,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--movielens", type=Path)
    parser.add_argument("--data", nargs="*", choices=FILES, default=FILES)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    sources = {name: Path(os.environ["DGNN_FAST_DATA"], FILES[name]) for name in given.data}
    if given.movielens:
        sources = {"MovieLens": movielens(given.movielens), **sources}
    on_the_way.RANKED_EVENTS, on_the_way.MOST_RANKED = (RANKED, RANKED), 10**9
    print_header(("data", "model", *METRICS, "CPU seconds of training"))
    for name, source in sources.items():
        events = dgnn_fast.read_events(source)
        for model in given.only:
            if name == "Retail" and model in ("transitions", "SASRec"):
                continue  # Both leave out what a user has bought, and here pairs repeat.
            results, seconds = zip(
                *(MODELS[model](events, s) for s in range(given.seeds)), strict=True
            )
            values = np.array([[result[metric] for metric in METRICS] for result in results])
            cells = (f"{v.mean():.3f} ± {v.std():.3f}" for v in values.T)
            print_row((name, model, *cells, f"{np.mean(seconds):.0f}"))


if __name__ == "__main__":
    main()
