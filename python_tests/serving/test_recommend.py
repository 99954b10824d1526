"""`among`, `similar`, many sources, and the default time."""

import json

import numpy as np
import pandas as pd
import pytest

import dgnn_fast
from dgnn_fast import InputError
from python_tests.cli.test_commands import call
from python_tests.serving.small_runs import PAST, trained


@pytest.mark.parametrize("kind", ["default", "paper", "snapshots"])
def test_among_keeps_the_order_of_a_whole_ranking(kind):
    model, among = trained(kind), ["u9", "u2", "u3", "u2", "u8"]
    whole = dict(model.recommend("u1", k=100))
    found = model.recommend("u1", among=among)
    assert [node for node, _ in found] == [node for node in whole if node in among]
    total = sum(whole[node] for node in set(among))
    assert dict(found) == pytest.approx({node: whole[node] / total for node in among}, rel=1e-4)


def test_among_takes_new_ids_and_leaves_out_the_seen_and_the_deleted():
    model = trained("default")
    model.delete_nodes("u9")
    found = model.recommend("u1", among={"u2", "u9", "u15", "fresh"}, exclude_seen=True)
    assert {node for node, _ in found} == {"u15", "fresh"}
    assert model.recommend("u1", among=[]) == []
    model.observe("u9", "u10", model.now, [1.0, "mail"])
    assert model.recommend("u1", among=["u9"]) == [("u9", 1.0)]


def test_similar_gives_the_nearest_embeddings_of_the_same_side():
    model = dgnn_fast.fit(PAST[["src", "dst", "time"]], bipartite=True, width=8, epochs=1)
    names, vectors = model.nodes[model.sides == "dst"], model.embed(side="dst")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = pd.Series(vectors @ vectors[0], names)[1:].nlargest(3)
    found = model.similar(names[0], 3, side="dst")
    assert dict(found) == pytest.approx(cosines.to_dict(), abs=1e-5)
    model.delete_nodes(found[0].node, side="dst")
    assert found[0].node not in dict(model.similar(names[0], 99, side="dst"))
    with pytest.raises(InputError, match="'nobody' is not a node"):
        model.similar("nobody")


def test_the_default_time_is_the_datas_next_step():
    days = PAST[["src", "dst"]].assign(time=1_700_006_400 + np.arange(len(PAST)) // 20 * 86400)
    model = dgnn_fast.fit(days, model="history", epochs=1)
    assert model.now == model.last_time + 86400
    assert model.recommend("u1") == model.recommend("u1", model.last_time + 86400)


def test_many_sources_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (model := trained("history")).save("run")
    (tmp_path / "stock.csv").write_text("item\nu2\n\nu3\n u5 \nbrand-new\n")
    assert call("predict run --source u1 --source u4 --top 2 --json") == 0
    assert json.loads(capsys.readouterr().out)["recommendations"] == [
        {"source": source, "rank": rank, "node": node, "score": pytest.approx(score)}
        for source in ("u1", "u4")
        for rank, (node, score) in enumerate(model.recommend(source, k=2), 1)
    ]
    assert call("predict run --all-sources --among stock.csv --out all.parquet") == 0
    table = pd.read_parquet("all.parquet")
    assert list(table) == ["source", "rank", "node", "score"]
    assert set(table.source) == set(PAST.src) and set(table.node) == {"u2", "u3", "u5", "brand-new"}
    assert call("predict run --nodes --among stock.csv") == 2
