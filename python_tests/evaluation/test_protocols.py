from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from sklearn.metrics import average_precision_score

from dgnn_fast.data.splits import Split
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation import protocol as protocols
from dgnn_fast.evaluation import ranking as protocol_ranking
from dgnn_fast.evaluation import replay as protocol_replay
from dgnn_fast.evaluation.protocol import Protocol
from dgnn_fast.evaluation.trending import Trending
from dgnn_fast.settings import Settings

PROTOCOLS = ("default", "dyglib", "tgb")


class PairCounter:
    """Scores a pair by its earlier events, and checks the order of its calls."""

    def __init__(self, cap=np.inf):
        self.cap = cap
        self.reset()

    def reset(self):
        self.times, self.newest, self.seen, self.asked = {}, -np.inf, 0, []

    def advance(self, events, queries=None, *, ranking=False):
        for part in filter(None, (events, queries)):
            assert part.time[0] >= self.newest and (np.diff(part.time) >= 0).all()
        if events is not None:
            for *pair, time in zip(events.src, events.dst, events.time, strict=True):
                self.times.setdefault(tuple(pair), []).append(time)
            self.newest, self.seen = events.time[-1], self.seen + len(events)
        if queries is None:
            return np.empty(0)
        self.asked.append(queries)
        counts = [
            [sum(t < time for t in self.times.get((src, dst), ())) for dst in row]
            for src, row, time in zip(queries.src, queries.dst, queries.time, strict=True)
        ]
        return np.minimum(counts, self.cap)


def stream_of(src, dst, time):
    return Stream(src, dst, np.asarray(time, dtype=float), np.empty((len(src), 0)))


def protocol_of(stream, name="default", **settings):
    num_nodes = max(stream.src.max(), stream.dst.max()) + 1
    return Protocol(stream, num_nodes, Settings(protocol=name, **settings))


@pytest.fixture(scope="module")
def stream():
    """Sources with favourite partners, ties of about ten events, and nodes that join late."""
    rng = np.random.default_rng(0)
    src = rng.integers(np.linspace(10, 40, 2000).astype(int))
    dst = (src + rng.geometric(0.3, 2000)) % 40
    return stream_of(src, dst, np.sort(rng.integers(200, size=2000)))


@pytest.mark.parametrize("name", PROTOCOLS)
def test_figures_do_not_depend_on_the_size_of_calls(stream, name, monkeypatch):
    scorer = PairCounter()
    whole = protocol_of(stream, name).test(scorer)
    assert scorer.seen == len(stream) and whole["protocol"] == name
    monkeypatch.setattr(protocol_replay, "EVENTS_PER_CALL", 7)
    monkeypatch.setattr(protocol_ranking, "PAIRS_PER_CALL", 200)
    assert protocol_of(stream, name).test(scorer) == whole


@pytest.mark.parametrize("name", ["default", "dyglib"])
def test_ap_is_pooled_or_a_mean_over_batches_of_200(stream, name):
    protocol, scorer = protocol_of(stream, name), PairCounter()
    figures = protocol.discriminate(protocol_replay.Replay(scorer, stream))
    test, trained = stream[protocol.split.test], {*protocol.train.src, *protocol.train.dst}
    (asked,) = scorer.asked
    answers = zip(asked.src, asked.dst[:, 0], asked.time, strict=True)

    def count(src, dst, time):
        return np.sum((stream.src == src) & (stream.dst == dst) & (stream.time < time))

    new = [not {src, dst} <= trained for src, dst in zip(test.src, test.dst, strict=True)]
    scores = {"ap": [], "new_node_ap": [], "historical_ap": [], "inductive_ap": []}
    drawn = protocol._test_negatives["inductive_"].dst >= 0
    for *event, is_new, has_inductive in zip(
        test.src, test.dst, test.time, new, drawn, strict=True
    ):
        assert next(answers) == tuple(event)
        present = {"new_node_ap": is_new, "inductive_ap": has_inductive}
        for figure in [figure for figure in scores if present.get(figure, True)]:
            src, dst, time = negative = next(answers)
            if figure in ("ap", "new_node_ap") or name == "dyglib" or count(*event):
                scores[figure].append([count(*event), count(*negative)])
            if figure in ("ap", "new_node_ap"):
                assert src == event[0] and dst in (stream.dst if figure == "ap" else test.dst[new])
            if name == "default":
                assert not np.any((test.src == src) & (test.dst == dst) & (test.time == time))
    assert all(negative > 0 for _, negative in scores["historical_ap"][200:])
    for figure, rows in scores.items():
        step = 200 if name == "dyglib" else len(rows)
        batches = [np.array(rows[i : i + step]) for i in range(0, len(rows), step)]
        expected = [average_precision_score([1, 0] * len(b), b.ravel()) for b in batches]
        assert figures[figure] == pytest.approx(np.mean(expected))


def test_only_dyglib_holds_nodes_out_of_training(stream):
    lengths = {name: len(protocol_of(stream, name).train) for name in PROTOCOLS}
    assert lengths["dyglib"] < lengths["default"] == lengths["tgb"]


def test_mrr_is_against_all_destinations_not_met_with_fresh_and_batched_history(stream):
    protocol = protocol_of(stream, "tgb")
    figures, first = protocol.test(PairCounter()), protocol.split.validation_end
    for figure, batch in (("mrr", 1), ("batched_mrr", 200)):
        reciprocals = []
        for i in range(first, len(stream)):
            own = stream.src == stream.src[i]
            visible = (stream.time < stream.time[i]) & (np.arange(2000) < i - (i - first) % batch)
            counts = Counter(stream.dst[own & visible])
            rivals = set(stream.dst) - set(stream.dst[own & (stream.time == stream.time[i])])
            reciprocals.append(1 / rankdata([-counts[d] for d in [stream.dst[i], *rivals]])[0])
        assert figures[figure] == pytest.approx(np.mean(reciprocals))
    assert figures["mrr"] != figures["batched_mrr"]


def test_ranking_past_the_limit_is_sampled_and_says_so(stream, monkeypatch):
    exact = protocol_of(stream, "tgb").test(PairCounter())
    monkeypatch.setattr(protocol_ranking, "MAX_RANKED_PAIRS", 1)
    sampled = protocol_of(stream, "tgb").test(PairCounter())
    assert "all 40" in exact["negatives"] and "20 sampled of 40" in sampled["negatives"]
    assert exact["mrr"] < sampled["mrr"] < 1


def test_rankings_the_ap_ahead_and_trending_match_their_definitions(stream):
    protocol = protocol_of(stream)
    test, pool = stream[protocol.split.test], np.unique(stream.dst)
    found, trending = protocol.test(PairCounter()), protocol.test(Trending(stream))
    ranks, new_ranks, trending_ranks, ahead = [], [], [], []
    period, negatives = np.ptp(test.time) / 10, protocol._test_negatives[""].dst
    for src, dst, time, negative in zip(test.src, test.dst, test.time, negatives, strict=True):
        own, older = stream.src == src, stream.time < time
        counts = np.bincount(stream.dst[own & older], minlength=pool[-1] + 1)
        others = [dst, *np.setdiff1d(pool, stream.dst[own & (stream.time == time)])]
        ranks.append(rankdata(-counts[others])[0])
        if not counts[dst]:
            new_ranks.append((1 + np.sum(counts[others] == 0)) / 2)
        lately = np.bincount(stream.dst[older][-256:], minlength=len(counts))
        trending_ranks.append(rankdata(-lately[others])[0])
        known = own & (stream.time < time - (time - test.time[0]) % period)
        ahead += [np.sum(stream.dst[known] == dst), np.sum(stream.dst[known] == negative)]
    ranks = np.array(ranks)
    assert found["mrr"] == pytest.approx(np.mean(1 / ranks))
    assert found["ndcg_at_10"] == pytest.approx(np.mean((ranks <= 10) / np.log2(1 + ranks)))
    assert found["new_pair_hits_at_10"] == pytest.approx(np.mean(np.array(new_ranks) <= 10))
    assert found["ahead_ap"] == pytest.approx(average_precision_score([1, 0] * len(test), ahead))
    assert trending["mrr"] == pytest.approx(np.mean(1 / np.array(trending_ranks)))


@pytest.mark.parametrize("name", PROTOCOLS)
def test_pairs_from_the_past_are_no_test_where_few_pairs_repeat(name):
    ends = np.random.default_rng(0).integers(300, size=(2, 2000))
    found = protocol_of(stream_of(*ends, np.arange(2000)), name).test(
        Trending(stream_of(*ends, np.arange(2000)))
    )
    assert found["historical_ap"] is found["inductive_ap"] is None


def test_validation_never_shows_the_test_part(stream):
    protocol, scorer = protocol_of(stream), PairCounter()
    scorer.advance(protocol.train)
    assert protocol.validate(scorer) > 0.6
    assert scorer.seen <= protocol.split.validation_end


def test_no_test_part_gives_no_figures(stream):
    scorer = PairCounter()
    assert protocol_of(stream, test=0).test(scorer) == {}
    assert scorer.seen == len(stream)


def test_later_events_are_tested_from_the_scorers_state(stream):
    whole, scorer = protocol_of(stream, "tgb"), PairCounter()
    later = stream[whole.split.test]
    scorer.advance(stream[: whole.split.validation_end])
    following = Protocol(
        later,
        40,
        Settings(protocol="tgb"),
        split=Split(0, 0, len(later)),
        known=whole.known,
        destinations=whole.destinations,
    )
    figures, expected = following.test(scorer, reset=False), whole.test(PairCounter())
    assert all(figures[name] == expected[name] for name in ("ap", "new_node_ap", "mrr"))


@pytest.mark.parametrize("name", PROTOCOLS)
def test_random_pairs_logged_three_times_are_at_chance(name):
    src, dst = np.random.default_rng(0).integers(80, size=(2, 3000)).repeat(3, axis=1)
    figures = protocol_of(stream_of(src, dst, np.arange(9000) // 3), name).test(PairCounter())
    assert figures["auc"] == pytest.approx(0.5, abs=0.04)


def test_mistakes_are_refused(stream):
    with pytest.raises(InputError, match="protocol must"):
        protocol_of(stream, "ogb")
    with pytest.raises(InputError, match="NaN"):
        protocol_of(stream).test(PairCounter(cap=np.nan))
    one_pair = stream_of(np.zeros(20, dtype=int), np.ones(20, dtype=int), np.arange(20))
    with pytest.raises(InputError, match="no negative"):
        protocol_of(one_pair).validate(PairCounter())


@pytest.mark.parametrize(("file", "published"), [("ml_uci.csv", 0.7620), ("wikipedia.csv", 0.9037)])
def test_a_plain_edgebank_lands_on_its_published_figure(data_dir, file, published):
    table = pd.read_csv(data_dir / file)
    offset = table.u.max() + 1 if file == "wikipedia.csv" else 0
    stream = stream_of(table.u.to_numpy(), table.i.to_numpy() + offset, table.ts)
    figures = protocol_of(stream, "dyglib").test(PairCounter(cap=1), batch=200)
    assert figures["ap"] == pytest.approx(published, abs=0.01)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_long_default_test_scores_a_sample_and_shows_every_event(stream, name, monkeypatch):
    monkeypatch.setattr(protocols, "MAX_TEST_EVENTS", 40)
    protocol, scorer = protocol_of(stream, name), PairCounter()
    figures = protocol.discriminate(protocol_replay.Replay(scorer, stream))
    test, negatives = stream[protocol.split.test], protocol._test_negatives[""].dst
    rows = np.flatnonzero(negatives >= 0)
    assert scorer.seen == len(stream) and len(rows) == (40 if name == "default" else len(test))
    if name == "default":
        assert "for 40 of the test events" in protocol.sampling
        assert sum(map(len, scorer.asked)) <= 5 * 40
        counts = [
            np.sum((stream.src == src) & (stream.dst == dst) & (stream.time < time))
            for ends in (test.dst, negatives)
            for src, dst, time in zip(test.src[rows], ends[rows], test.time[rows], strict=True)
        ]
        assert figures["ap"] == pytest.approx(average_precision_score(np.arange(80) < 40, counts))
