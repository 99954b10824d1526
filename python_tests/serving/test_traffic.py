"""Retries, late calls, wrong times and deletions."""

import numpy as np
import pandas as pd
import pytest

import dgnn_fast
from dgnn_fast.errors import InputError
from dgnn_fast.serving import journal
from python_tests.serving.small_runs import FUTURE, PAST, answers, assert_close, observe, trained

NAMED = FUTURE.assign(event_id=np.arange(len(FUTURE)) + 100)


def test_ids_tell_equal_events_apart_in_files():
    model, twins = trained("history"), FUTURE.iloc[[0, 0, 0]].assign(event_id=["a", "b", "c"])
    assert [model.update(twins[rows]).added for rows in np.s_[:1, 1:2, :2, :]] == [1, 1, 0, 1]
    assert model.update(twins.drop(columns="event_id")).added == 0
    assert model.update(twins.assign(time=twins.time + 5)).added == 0


def test_an_export_with_ids_is_recognised_though_the_calls_had_none():
    model = trained("history")
    observe(model, FUTURE[:30])
    assert model.update(NAMED).added == len(FUTURE) - 30


@pytest.mark.parametrize("kind", ["history", "edge labels", "snapshots"])
def test_a_retried_event_counts_once_across_calls_files_and_saves(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "UNSORTED_IDS", 8)
    plain, model, rng = trained(kind), trained(kind), np.random.default_rng(0)
    observe(plain, FUTURE)
    model.update(NAMED[:10])
    for row in range(10, len(NAMED)):
        rows = NAMED.iloc[[rng.integers(row), row, row]]
        assert observe(model, rows, event_ids=rows.event_id) == 1
        if row == 30:
            model.save(tmp_path)
            model = dgnn_fast.load(tmp_path)
    assert model.update(NAMED).added == 0 and model.counts == plain.counts
    assert_close(answers(model), answers(plain))


def test_a_retry_may_bring_the_label():
    prompt, late = trained("edge labels"), trained("edge labels")
    observe(prompt, FUTURE)
    observe(late, NAMED.assign(label=None), event_ids=NAMED.event_id)
    assert observe(late, NAMED, event_ids=NAMED.event_id) == 0
    assert_close(answers(late), answers(prompt))


def test_clamp_serves_late_queries_and_is_saved_with_a_run(tmp_path):
    model = trained("edge labels")
    newest, row = model.last_time, ("u1", "u2")
    with pytest.raises(InputError, match="late='clamp'"):
        model.score(*row, newest - 9)
    assert model.score(*row, newest - 9, late="clamp") == model.score(*row, newest)
    model.late = "clamp"
    model.save(tmp_path)
    model = dgnn_fast.load(tmp_path)
    assert_close(answers(model, newest - 9), answers(model, newest))
    assert model.recommend("u1", newest - 9) == model.recommend("u1", newest)
    assert model.observe(*row, newest - 9, [1, "mail"]) == model.counts["late_clamped"] == 1
    with pytest.raises(InputError, match="before the newest"):
        model.observe(*row, newest - 9, [1, "mail"], late="error")


def test_one_mistyped_year_in_training_is_refused_with_its_line(tmp_path):
    rows = PAST[["src", "dst", "time"]].copy()
    rows.loc[100, "time"] += 366 * 86400
    rows.to_csv(tmp_path / "typo.csv", index=False)
    with pytest.raises(InputError, match=r"typo.csv, line 102 .*max_gap="):
        dgnn_fast.fit(tmp_path / "typo.csv", model="edgebank")
    dgnn_fast.fit(tmp_path / "typo.csv", model="edgebank", max_gap="400d")


@pytest.mark.parametrize("deleted", ["edge", "reverse edge", "node"])
def test_a_deleted_link_is_no_longer_seen(deleted, tmp_path):
    model = trained("history")
    src, dst = PAST.iloc[-1][["src", "dst"]]
    other = PAST[(PAST.src == src) & (PAST.dst != dst)].dst.iloc[0]

    def offered(time=None):
        return {node for node, _ in model.recommend(src, time, k=99, exclude_seen=True)}

    if deleted == "node":
        model.delete_nodes(src)
    else:
        model.delete_edges(*(src, dst)[:: 1 if deleted == "edge" else -1])
    assert dst not in offered(model.last_time)
    for _ in range(2):
        assert dst in offered() and (other in offered()) == (deleted == "node")
        model.save(tmp_path)
        model = dgnn_fast.load(tmp_path)
        model.update(pd.DataFrame({"src": ["a"], "dst": "b", "time": model.now}), features="")
    model.observe(src, dst, model.now)
    assert dst not in offered()
