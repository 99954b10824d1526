"""The default network: its gradients, its freshness, and what it learns."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import normalized_mutual_info_score
from torch.testing import assert_close

import dgnn_fast
from dgnn_fast.data import generate
from dgnn_fast.models import Batch, OnlineDGNNMN
from dgnn_fast.models.undo import Undo

START = 1_700_000_000


def random_batch(count, start=0):
    t = start + torch.randint(2, (count,)).cumsum(0).double()
    return Batch(*torch.randint(20, (2, count)), t, torch.randn(count, 3))


def small_network(**options):
    return OnlineDGNNMN(21, 3, torch.randn(21, 2), width=8, neighbors=5, batch_size=8, **options)


def test_a_query_sees_the_batch_before_its_time_and_no_more():
    network, batch = small_network(), random_batch(12, start=100)
    network.observe(*random_batch(60))
    asked = torch.arange(20), torch.arange(20).repeat(20, 1), batch.t[7].expand(20)
    earlier = Batch(*(column[batch.t < batch.t[7]] for column in batch))
    found = network.pair_features(*asked, batch)
    assert torch.equal(found, network.pair_features(*asked, earlier))
    assert not torch.equal(found, network.pair_features(*asked, Batch(*(c[:0] for c in batch))))
    assert_close(network.search(asked[0], asked[1][0], asked[2], batch), network(*asked, batch))


@pytest.mark.parametrize("hops", [0, 2])
def test_undo_takes_back_all_that_a_long_tie_and_a_deletion_change(hops):
    network, batch = small_network(hops=hops), random_batch(1500, start=100)
    network.observe(*random_batch(60))
    batch = batch._replace(src=batch.src % 6, dst=batch.dst % 9)
    before, network.undo = copy.deepcopy(network.state_dict()), Undo()
    network.undo.keep(network.reach(batch), *(r for part in network.states() for r in part.rows()))
    network.observe(*batch)
    network.delete_nodes(torch.tensor([1]), batch.t[-1:])
    network.undo.restore()
    assert_close(network.state_dict(), before, atol=0, rtol=0)


def test_a_deleted_node_loses_its_vector_for_good():
    network = small_network()
    network.observe(*random_batch(200))
    assert network.learner.vectors[3].any()
    network.delete_nodes(torch.tensor([3]), torch.tensor([300.0], dtype=torch.float64))
    batch = random_batch(200, start=301)
    network.observe(*(column[(batch.src != 3) & (batch.dst != 3)] for column in batch))
    assert not network.learner.vectors[3].any() and not network.mailbox.mail[3].any()


def test_a_node_takes_under_4_kb_with_pair_history():
    rows = (rows for part in OnlineDGNNMN(1, edge_dim=200).states() for rows in part.rows())
    assert sum(row.nbytes for row in rows) + 8 * dgnn_fast.ops.pair_history.NODE_WORDS < 4000


def test_groups_that_never_meet_are_its_clusters():
    rng = np.random.default_rng(1)
    src = rng.integers(90, size=4000)
    dst = src // 30 * 30 + (src + rng.integers(1, 30, 4000)) % 30
    model = dgnn_fast.fit({"src": src, "dst": dst, "time": np.arange(4000)}, epochs=1)
    assert normalized_mutual_info_score(model.nodes // 30, model.cluster(3)) == pytest.approx(1)


@pytest.fixture(scope="module")
def shop():
    """Each customer buys 8 items of one genre, never twice. A genre has 40 items."""
    rng = np.random.default_rng(0)
    user = np.arange(1000).repeat(8)
    item = user % 5 * 40 + rng.random((1000, 40)).argsort(1)[:, :8].ravel()
    time = START + 600 * user + rng.integers(20_000, size=8000)
    items = pd.DataFrame(
        {"node": [f"i{n}" for n in range(200)], "genre": [f"g{n // 40}" for n in range(200)]}
    )
    frame = pd.DataFrame(
        {"src": [f"u{n}" for n in user], "dst": [f"i{n}" for n in item], "time": time}
    )
    return dgnn_fast.fit(frame, node_features=items, bipartite=True)


def test_new_users_get_what_suits_their_taste(shop):
    model = copy.deepcopy(shop)
    for genre in range(3):
        model.observe(f"new{genre}", [f"i{40 * genre + n}" for n in range(3)], model.now)
        best = model.recommend(f"new{genre}", exclude_seen=True)
        assert {int(node[1:]) // 40 for node, _ in best} == {genre}
    assert {int(node[1:]) // 40 for node, _ in model.similar("i45", side="dst")} == {1}


def test_node_features_give_a_new_item_its_start(shop):
    model, items = copy.deepcopy(shop), [f"fresh{genre}" for genre in range(5)]
    model.update_nodes(items, {"genre": [f"g{genre}" for genre in range(5)]}, side="dst")
    for user in range(995, 1000):
        assert model.recommend(f"u{user}", among=items)[0].node == items[user % 5]


def test_a_report_has_rankings_and_no_metric_that_flatters(shop):
    test, trending = shop.metrics["test"], shop.metrics["baselines"]["trending"]
    assert test["historical_ap"] is None and test["inductive_ap"] is None
    assert test["new_pair_hits_at_10"] >= test["hits_at_10"] > 0.2 > 0.1 > trending["hits_at_10"]
    assert test["mrr"] < test["ndcg_at_10"] < test["hits_at_10"]


def test_the_network_alone_reads_edge_features():
    model = dgnn_fast.fit(generate.feature_stream(5000, 80), history=False)
    assert model.metrics["test"]["ap"] > 0.75


def test_random_pairs_stay_unlikely_when_asked_ahead():
    rng = np.random.default_rng(1)
    friends, src = rng.integers(200, size=(200, 4)), rng.integers(200, size=6000)
    dst = np.where(rng.random(6000) < 0.85, friends[src, rng.integers(4, size=6000)], src[::-1])
    model = dgnn_fast.fit({"src": src, "dst": dst, "time": START + 90 * np.arange(6000)})
    pairs = rng.integers(200, size=(2, 1000))
    now, *ahead = (
        model.score(*pairs, model.last_time + s).mean() for s in (90, 86400, 604800, 3e7)
    )
    assert ahead == pytest.approx([now] * 3, abs=0.06)
