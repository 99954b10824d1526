import itertools

import numpy as np
import pytest
import torch
from scipy.stats import rankdata
from sklearn.metrics import average_precision_score

from dgnn_fast.data.snapshots import Edges, Snapshot, pair_ends, pair_keys
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.snapshots import link_ranking
from dgnn_fast.predictors.snapshots.history import History
from dgnn_fast.predictors.snapshots.link_head import CountsHead, HadamardHead
from dgnn_fast.predictors.snapshots.link_ranking import Sample, ScoreGrid, Universe

NODES, WIDTH = 25, 4


def setting(bipartite=False):
    """Four past snapshots and the next; some nodes are never active, and so tie."""
    rng, history, snapshots = np.random.default_rng(0), History(WIDTH, 0.5), []
    for _ in range(5):
        src, dst = rng.integers(18, size=(2, 30))
        if bipartite:
            src, dst = src // 2 * 2, dst // 2 * 2 + 1
        snapshots.append(Snapshot.of(Edges(src, dst, np.zeros(30), np.ones(30))))
    history.reserve(snapshots)
    for past in snapshots[:-1]:
        history.advance(past, rng.normal(size=(len(past.nodes), WIDTH)).astype(np.float32))
    return history, snapshots, Universe(NODES, np.arange(NODES) % 2 == 1 if bipartite else None)


def matrix(snapshot):
    links = np.zeros((NODES, NODES))
    links[tuple(pair_ends(snapshot.keys))] = 1
    return np.maximum(links, links.T)


@pytest.mark.parametrize("kind", [CountsHead, HadamardHead])
@pytest.mark.parametrize("bipartite", [False, True])
@pytest.mark.parametrize("kept", [0, 10**6])
def test_blocks_give_the_figures_of_the_whole_matrix(monkeypatch, kind, bipartite, kept):
    monkeypatch.setattr(link_ranking, "SCORES_PER_BLOCK", 4 * NODES)
    monkeypatch.setattr(link_ranking, "KEPT_SCORES", kept)
    history, snapshots, universe = setting(bipartite)
    head = kind(WIDTH)
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    keys = pair_keys(*np.array(list(itertools.product(range(NODES), repeat=2))).T)
    scores = np.where(universe.possible(history, keys), head.logits(history, keys), -1e9)
    scores, truth = scores.reshape(NODES, NODES), matrix(snapshots[-1]) > 0
    ranks = rankdata(-scores, axis=1)
    mrr = np.mean(
        [(1 / row[links]).mean() for row, links in zip(ranks, truth, strict=True) if links.any()]
    )

    found = link_ranking.exact_figures(ScoreGrid(head, history, universe), snapshots[-1])
    expected = average_precision_score(truth.ravel(), scores.ravel()), mrr
    assert found == pytest.approx(expected, rel=1e-3)  # Rounding may break a tie.


def test_equal_scores_rank_at_chance_and_nan_is_an_error():
    history, snapshots, universe = setting(bipartite=True)
    head, links = HadamardHead(WIDTH), matrix(snapshots[-1]).sum()
    torch.nn.init.zeros_(head.hidden.weight)
    found = link_ranking.exact_figures(ScoreGrid(head, history, universe), snapshots[-1])
    assert found[0] == pytest.approx(links / (2 * 13 * 12))
    torch.nn.init.constant_(head.output.weight, np.nan)
    with pytest.raises(InputError, match="NaN"):
        link_ranking.exact_figures(ScoreGrid(head, history, universe), snapshots[-1])


def test_the_sampled_figures_estimate_the_exact_ones():
    history, snapshots, universe = setting(bipartite=True)
    grid = ScoreGrid(CountsHead(WIDTH), history, universe)
    sampled = link_ranking.sampled_figures(grid, snapshots[-1], np.random.default_rng(0))
    assert sampled == pytest.approx(link_ranking.exact_figures(grid, snapshots[-1]), rel=0.05)


def test_a_thin_sample_stands_for_every_possible_pair():
    history, snapshots, universe = setting(bipartite=True)
    rng = np.random.default_rng(0)
    draws = [Sample.draw(history, snapshots[-1], universe, 16, rng) for _ in range(300)]
    assert np.mean([sample.weight.sum() for sample in draws]) == pytest.approx(13 * 12, rel=0.1)


def test_the_baseline_is_a_decayed_count():
    history, snapshots, _ = setting()
    counts = sum(0.7**age * matrix(past) for age, past in enumerate(snapshots[-2::-1]))
    expected = average_precision_score(matrix(snapshots[-1]).ravel(), counts.ravel())
    assert link_ranking.count_baseline(history, snapshots[-1], NODES) == pytest.approx(expected)
