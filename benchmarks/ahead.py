"""AP a day ahead, beside boosted trees that are trained for just that on pair history's features.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.ahead
"""

from unittest import mock

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.accuracy import load, print_header, print_row, spread
from benchmarks.next_item import ours, protocol_of
from dgnn_fast.data.stream import Queries
from dgnn_fast.evaluation import on_the_way
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.predictors.stream.history import History
from dgnn_fast.predictors.stream.links import LinkScorer
from dgnn_fast.settings import Settings
from dgnn_fast.training.stream.head import new_pair_history

DAY, SEEDS, NEGATIVES = 86400, 3, 3


class Trees:
    def __init__(self, protocol, rng):
        train = protocol.train
        pairs = new_pair_history(train.time, protocol.num_nodes, False, Settings())
        self.reader, blocks = LinkScorer(History(pairs)), []
        days = (train.time - protocol.stream.time[protocol.split.validation_end]) // DAY
        for rows in np.split(np.arange(len(train)), np.flatnonzero(np.diff(days)) + 1):
            events, others = train[rows], rng.choice(protocol.destinations, (len(rows), NEGATIVES))
            queries = Queries(events.src, np.column_stack((events.dst, others)), events.time)
            blocks.append(self.reader.features(None, queries))
            self.reader.advance(events)
        features = np.concatenate(blocks).reshape(-1, pairs.dim)
        self.trees = HistGradientBoostingClassifier(max_iter=300, random_state=protocol.seed)
        self.trees.fit(features, np.arange(len(features)) % (1 + NEGATIVES) == 0)

    def advance(self, events, queries=None, ranking=False):
        if queries is None:
            return self.reader.advance(events)
        features = self.reader.features(events, queries).reshape(queries.dst.size, -1)
        return self.trees.decision_function(features).reshape(queries.dst.shape)


def trees(events, seed):
    protocol = protocol_of(events, seed)
    scorer = Trees(protocol, np.random.default_rng(seed))
    replay = Replay(scorer, protocol.stream, protocol.split.train_end)
    ahead = on_the_way.AskedAhead(protocol, replay, protocol._test_negatives[""].dst)
    replay.feed(len(events))
    return ahead.metrics()["ahead_ap"]


def main():
    print_header(
        ("AP (%)", "default, fresh", "default, a day ahead", "trees, a day ahead", "less error")
    )
    for name in ("UCI", "Wikipedia"):
        with mock.patch.object(on_the_way, "RANKED_EVENTS", (1, 1)):
            tests = [ours(load(name), seed)[0] for seed in range(SEEDS)]
        fresh, ahead = ([test[metric] for test in tests] for metric in ("ap", "ahead_ap"))
        peer = [trees(load(name), seed) for seed in range(SEEDS)]
        gain = 1 - (1 - np.mean(ahead)) / (1 - np.mean(peer))
        print_row((name, spread(fresh), spread(ahead), spread(peer), f"{gain:.1%}"))


if __name__ == "__main__":
    main()
