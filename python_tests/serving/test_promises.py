"""The five promises of the live model, for every kind of run."""

import copy
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dgnn_fast
from dgnn_fast.data.stream import Queries
from dgnn_fast.predictors.base import as_stream
from python_tests.serving.small_runs import (
    FUTURE,
    KINDS,
    PAST,
    answers,
    assert_close,
    messages,
    observe,
    state_of,
    trained,
)

every_kind = pytest.mark.parametrize("kind", KINDS)
few = settings(max_examples=5)
rows = st.integers(1, len(FUTURE) - 1)


def pieces(cuts):
    return [FUTURE[start:stop] for start, stop in pairwise([0, *sorted(cuts), len(FUTURE)])]


@every_kind
@few
@given(cut=rows, seed=st.integers(1, 99))
def test_a_score_depends_on_no_event_at_or_after_its_time(kind, cut, seed):
    time, model = int(FUTURE.time.iloc[cut]), trained(kind)
    observe(model, FUTURE[FUTURE.time < time])
    expected, ranking = answers(model, time), model.recommend("u3", time, 50, exclude_seen=True)
    observe(model, messages(40, seed).assign(time=time, dst="u27"))
    assert_close(answers(model, time), expected)
    again = model.recommend("u3", time, 50, exclude_seen=True)
    assert {node for node, _ in again} == {node for node, _ in ranking}
    assert not np.allclose(answers(model, time + 100), expected, atol=1e-4) or kind == "edgebank"


@every_kind
@few
@given(cuts=st.sets(rows, max_size=4), ahead=st.integers(0, 60))
def test_asking_changes_nothing(kind, cuts, ahead):
    asked, quiet = trained(kind), trained(kind)
    for piece in pieces(cuts):
        answers(asked, asked.last_time + ahead)
        asked.score("stranger", "other", asked.last_time + ahead)
        asked.recommend(["u1", "stranger"], asked.last_time + ahead)
        state_of(asked)
        observe(asked, piece)
        observe(quiet, piece)
    assert_close(state_of(asked), state_of(quiet))


@every_kind
@few
@given(cuts=st.sets(rows, min_size=1, max_size=12))
def test_it_does_not_matter_how_events_are_cut_into_calls(kind, cuts):
    whole, cut = trained(kind), trained(kind)
    observe(whole, FUTURE)
    for piece in pieces(cuts):
        observe(cut, piece)
    assert_close(state_of(cut), state_of(whole))


@every_kind
def test_a_tie_may_be_split_by_a_save(kind, tmp_path):
    cut = int(np.flatnonzero(np.diff(FUTURE.time) == 0)[5]) + 1
    whole, first = trained(kind), trained(kind)
    observe(whole, FUTURE)
    observe(first, FUTURE[:cut])
    answers(first)
    first.provenance.report = ""
    first.save(tmp_path)
    second = dgnn_fast.load(tmp_path)
    observe(second, FUTURE[cut:])
    assert_close(state_of(second), state_of(whole))


@pytest.mark.parametrize("kind", ["corrected", "corrected, refit"])
def test_a_kept_correction_moves_the_scores_of_pair_history(kind):
    model, without = trained(kind), trained(kind)
    without._predictor.network = None
    assert model.metrics["correction_kept"]
    assert np.abs(answers(model) - answers(without)).max() > 1e-3


@pytest.mark.parametrize("kind", ["default", "paper", "corrected", "history"])
def test_one_event_at_a_time_scores_as_evaluation_does(kind):
    model = trained(kind)
    events, predictor = model.read(messages()), copy.deepcopy(model._predictor)
    stream, later = as_stream(events, predictor.edge_encoder), events[len(PAST) :]
    predictor.reset()
    predictor.grow(events.num_nodes)
    logits = predictor.advance(stream, Queries(later.src, later.dst[:, None], later.time))

    online = []
    for row in FUTURE.itertuples():
        online.append(model.score(row.src, row.dst, row.time)[0])
        model.observe(row.src, row.dst, row.time, [row.amount, row.channel])
    assert_close(online, 1 / (1 + np.exp(-logits[:, 0])))
    assert np.ptp(online) > 1e-3


@every_kind
@few
@given(names=st.lists(st.text("aé=<0", min_size=1), min_size=2, max_size=80, unique=True))
def test_new_ids_are_welcome(kind, names):
    model = trained(kind)
    known, time = len(model.nodes), model.now
    before = model.score(names[:-1], names[1:], time)
    assert_close(before, model.score("someone", "else", time)[0])
    assert model.recommend(names[0], time)
    assert len(model.nodes) == known
    model.observe(names[:-1], names[1:], time, [1.0, "a channel not seen in training"])
    assert model.nodes[known:].tolist() == names
    observe(model, FUTURE.assign(time=time + 1))  # Closes the batch, so that memory advances.
    after = model.score(names[:-1], names[1:], model.now)
    assert np.isfinite(after).all() and (after != before).all()


FAULTS = {
    "src": [None, "", 1.5],
    "dst": [float("nan"), True],
    "time": [float("nan"), float("inf"), "soon", int(PAST.time.max()) - 1, 1_700_000_300_000],
    "amount": [float("inf"), "much"],
}
faults = st.sampled_from([(column, value) for column in FAULTS for value in FAULTS[column]])


@pytest.mark.parametrize("kind", ["default", "edge labels", "snapshots"])
@given(row=rows, fault=faults)
def test_a_bad_row_is_named_and_nothing_is_taken(kind, row, fault):
    model, bad = trained(kind), FUTURE.astype(object)
    before = state_of(model)
    bad.iloc[row, bad.columns.get_loc(fault[0])] = fault[1]
    with pytest.raises(ValueError, match=rf"row {row}\b"):
        observe(model, bad)
    assert_close(state_of(model), before)
    assert observe(model, FUTURE) == len(FUTURE)


@every_kind
def test_a_question_about_the_past_is_refused(kind):
    model = trained(kind)
    times = [model.last_time, model.last_time + 5, model.last_time - 1]
    with pytest.raises(ValueError, match="row 2"):
        model.score("u1", "u2", times)
    with pytest.raises(ValueError, match="row 2"):
        model.recommend("u1", times)
