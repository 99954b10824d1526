import weakref
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dgnn_fast
from dgnn_fast import InputError
from dgnn_fast.predictors.stream.history import History
from dgnn_fast.predictors.stream.predictor import StreamPredictor
from dgnn_fast.serving import deduplication as ledger
from dgnn_fast.serving.load import evaluate_run
from python_tests.serving.small_runs import (
    FUTURE,
    KINDS,
    PAST,
    assert_close,
    messages,
    observe,
    state_of,
    trained,
)


@pytest.mark.parametrize("kind", KINDS)
def test_overlapping_files_add_each_event_once(kind):
    model, oracle, everything = trained(kind), trained(kind), messages()
    observe(oracle, FUTURE)
    first = model.update(everything[450:530])
    assert (first.added, first.already_seen) == (30, 50)
    assert model.update(everything).added == 30
    for repeated in (everything, everything[450:530], PAST, everything[::-1], everything[:0]):
        assert model.update(repeated).added == 0
    assert_close(state_of(model), state_of(oracle))


def test_events_that_were_observed_count_as_overlap():
    model = trained("default")
    for row in FUTURE[:20].itertuples():
        model.observe(row.src, row.dst, row.time, [row.amount, row.channel])
    assert model.update(dgnn_fast.read_events(FUTURE, features="amount,channel")).added == 40


def test_events_that_were_read_on_their_own_are_put_in_the_runs_terms():
    model, oracle = trained("edge labels"), trained("edge labels")
    later = FUTURE.assign(label="spam")
    observe(oracle, later)
    model.update(dgnn_fast.read_events(later, features="amount,channel"))
    assert_close(state_of(model), state_of(oracle))


def test_a_true_repeat_at_the_newest_time_is_kept():
    model, tie = trained("history"), PAST[PAST.time == PAST.time.max()]
    assert model.update(pd.concat([tie, tie[-1:]])).added == 1


@pytest.mark.parametrize("change", [{"dst": "u0"}, {"amount": 3.21}, {"channel": "fax"}])
def test_an_overlap_that_differs_is_refused(change):
    model, data = trained("default"), messages()
    data.loc[480, list(change)] = list(change.values())
    before = state_of(model)
    with pytest.raises(InputError, match=r"1 event is new.*late='skip'"):
        model.update(data)
    assert_close(state_of(model), before)
    assert model.update(data, late="skip").late_skipped == 1


def test_a_clamped_event_is_not_taken_twice():
    model, late = trained("history"), PAST[100:101].assign(dst="u99")
    assert model.update(pd.concat([late, FUTURE[:9]]), late="clamp").late_clamped == 1
    assert model.update(pd.concat([late, FUTURE])).added == len(FUTURE) - 9
    assert model.counts["late_clamped"] == 1


def test_a_wild_time_in_a_file_changes_nothing_and_rewind_mends_a_mild_one():
    model = trained("history")
    with pytest.raises(InputError, match="max_gap="):
        model.update(pd.concat([FUTURE, FUTURE[:1].assign(time=9_000_000_000)]))
    assert model.counts["events"] == len(PAST)
    model.update(FUTURE[:1].assign(time=1_710_000_000))
    assert model.update(messages(), rewind=True).added == len(FUTURE)
    assert model.update(messages(), rewind=True).added == 0


def test_old_events_are_verified_by_blocks(monkeypatch):
    monkeypatch.setattr(ledger, "REMEMBERED_EVENTS", 50)
    monkeypatch.setattr(ledger, "EVENTS_PER_BLOCK", 20)
    data = messages()[["src", "dst", "time"]]
    model = dgnn_fast.fit(data[:500], model="edgebank")
    assert len(model._journal.seen_events.state_dict()["hashes"]) < 60
    with pytest.raises(InputError, match="spans differ"):
        model.update(data.drop(index=30), late="clamp")
    assert model.update(data).added == 60


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), min_size=1, max_size=12))
def test_a_complete_export_is_verified_however_it_arrived(calls):
    """Each number is a step in time, so ties cross calls and folds."""
    time = np.cumsum([step for call in calls for step in call], dtype=float)
    hashes = np.random.default_rng(0).integers(1, 2**63, len(time) + 1).astype(np.uint64)
    with mock.patch.multiple(ledger, REMEMBERED_EVENTS=6, EVENTS_PER_BLOCK=3):
        held = ledger.SeenEvents()
        for rows in np.split(np.arange(len(time)), np.cumsum([len(c) for c in calls])[:-1]):
            held.add(time[rows], hashes[rows])
    seen, doubtful, _ = ledger.SeenEvents(held.state_dict()).match(
        np.append(time, time[-1]), hashes
    )
    assert seen.tolist() == [True] * len(time) + [False] and not doubtful.any()
    assert not held.match(time, hashes[:-1] + np.uint64(1))[0].any()


@pytest.mark.parametrize("kind", KINDS)
def test_evaluating_the_training_data_repeats_the_figures_of_training(kind):
    model = trained(kind)
    observe(model, FUTURE)
    before = state_of(model)
    assert model.evaluate(PAST)["test"] == pytest.approx(model.metrics["test"], abs=1e-6)
    assert_close(state_of(model), before)


@pytest.mark.parametrize("kind", ["default", "edge labels", "snapshots"])
def test_evaluating_newer_events_leaves_out_those_seen(kind):
    model = trained(kind)
    before, result = state_of(model), model.evaluate(messages())
    assert result["part"] == "60 newer events"
    assert result["test"] == model.evaluate(FUTURE)["test"]
    assert_close(state_of(model), before)
    with pytest.raises(InputError, match="seen all"):
        model.evaluate(PAST[100:])


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_run_is_tested_as_a_loaded_one_is(kind, tmp_path):
    model = trained(kind)
    model.save(tmp_path)
    for data in (PAST, FUTURE):
        assert evaluate_run(tmp_path, data, device="cpu") == model.evaluate(data)


def test_repeating_a_saved_runs_test_lets_go_of_the_served_state(tmp_path, monkeypatch):
    dgnn_fast.fit(PAST, out=tmp_path, epochs=1, device="cpu")
    from_state, retest = History.from_state_dict, StreamPredictor.retest
    loaded, alive = [], []

    def noting(state):
        history = from_state(state)
        loaded.append(weakref.ref(history.pairs.state.nodes))
        return history

    def checking(*arguments):
        alive.extend(nodes() is not None for nodes in loaded)
        return retest(*arguments)

    monkeypatch.setattr(History, "from_state_dict", noting)
    monkeypatch.setattr(StreamPredictor, "retest", checking)
    evaluate_run(tmp_path, PAST, device="cpu")
    assert alive == [False, True]


def test_a_refitted_run_is_not_tested_on_what_it_trained_on():
    model = dgnn_fast.fit(PAST, model="history", epochs=1, refit=True)
    unfitted = dgnn_fast.fit(PAST, model="history", epochs=1, refit=False)
    assert model.evaluate(PAST)["test"] == unfitted.evaluate(PAST)["test"]
