"""The baseline for labels: boosted trees on plain features. It shares only the split with ours."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from dgnn_fast.data.splits import split_by_time

# Validation chooses among these, and the number of rounds.
SHAPES = (
    {"learning_rate": 0.1, "max_leaf_nodes": 31},
    {"learning_rate": 0.05, "max_leaf_nodes": 8, "l2_regularization": 10},
)
ROUNDS = 300


class Past:
    """For each row, the events whose key is the one `asked` and whose time is before `until`."""

    def __init__(self, keys, time, asked, until):
        _, ranks = np.unique(np.append(keys, asked), return_inverse=True)
        stride = len(keys) + 1
        places = ranks[: len(keys)] * stride + np.arange(len(keys))
        self.order, wanted = np.argsort(places), ranks[len(keys) :] * stride
        self.start = np.searchsorted(places[self.order], wanted)
        self.stop = np.searchsorted(places[self.order], wanted + np.searchsorted(time, until))
        self.count = self.stop - self.start

    def sum(self, values):
        sums = np.append(0, np.cumsum(values[self.order]))
        return sums[self.stop] - sums[self.start]

    def mean(self, values):
        return self.sum(values) / np.where(self.count, self.count, np.nan)

    def first(self, values):
        return np.where(self.count, np.append(values[self.order], 0)[self.start], np.nan)

    def last(self, values):
        return np.where(self.count, np.append(values[self.order], 0)[self.stop - 1], np.nan)


def plain_features(events, positive, delay):
    """Each end's count, recency, tenure and known labels in both roles; features against usual."""
    src, dst, time = events.src, events.dst, events.time
    values = list(events.features.load()[0].T)
    columns = [*values, (time + events.clock.origin) % 86400 // 3600]
    pair = src * events.num_nodes + dst
    roles = [(keys, end) for keys in (src, dst) for end in (src, dst)]
    for keys, asked in [*roles, (pair, pair), (pair, dst * events.num_nodes + src)]:
        past = Past(keys, time, asked, time)
        columns += [past.count, time - past.last(time), time - past.first(time)]
        if keys is asked:
            columns += [value / (np.abs(past.mean(value)) + 1e-9) for value in values]
        if delay is not None:
            known = Past(keys, time, asked, time - delay)
            flagged = Past(keys[positive], time[positive], asked, time - delay)
            columns += [flagged.count, known.mean(positive), known.last(positive)]
            columns.append(time - flagged.last(time[positive]))
        columns = [column.astype(np.float32, copy=False) for column in columns]
    return np.column_stack([column for column in columns if not np.isnan(column).all()])


def tree_figures(events, label_delay, seeds, most_rows=500_000):
    """The test's AUC, and AP for its rarer class, for each seed. Labels have two classes."""
    split, y = split_by_time(events.time), events.labels
    positive = y == np.bincount(y[split.test]).argmin()
    delay = None if label_delay is None else events.clock.duration(label_delay)
    x = plain_features(events, positive, delay)
    rows, known_at = np.arange(len(y)), events.time + (delay or 0)
    parts = [
        rows[part][known_at[part] < events.time[part.stop]]
        for part in (split.train, split.validation)
    ]
    for seed in seeds:
        rng, fits = np.random.default_rng(seed), []
        train, validation = (rng.permutation(part)[:most_rows] for part in parts)
        for shape in SHAPES:
            trees = HistGradientBoostingClassifier(
                max_iter=ROUNDS, early_stopping=True, n_iter_no_change=20, random_state=seed
            ).set_params(**shape)
            trees.fit(x[train], positive[train], X_val=x[validation], y_val=positive[validation])
            fits.append((log_loss(positive[validation], trees.predict_proba(x[validation])), trees))
        scores = min(fits, key=lambda fit: fit[0])[1].decision_function(x[split.test])
        truth = positive[split.test]
        yield {"auc": roc_auc_score(truth, scores), "ap": average_precision_score(truth, scores)}
