"""The classifier's own memories, against plain sums over the events."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgnn_fast.data import Clock, FeatureEncoder
from dgnn_fast.data.features import FeatureTable
from dgnn_fast.data.stream import Stream
from dgnn_fast.predictors.labels import context, history
from dgnn_fast.predictors.labels.context import Context
from dgnn_fast.predictors.labels.history import LabelHistory

SCALE = 4.0
SEEDS, STEPS = st.integers(0, 999), st.sampled_from([1, 7, 60])


@pytest.fixture(autouse=True, scope="module")
def early_folds():
    with pytest.MonkeyPatch.context() as patch:
        for module in (history, context):
            patch.setattr(module, "FOLDED_AT_ONCE", 5)
        yield


def make(seed):
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(5, size=(2, 60))
    time = np.sort(rng.integers(20, size=60)).astype(float)
    return Stream(src, dst, time, np.empty((60, 0))), rng.integers(-1, 3, size=60)


def replayed(stream, labels, delay, step, pair_slots=1 << 10):
    memory, blocks = LabelHistory.empty(3, delay, [SCALE], pair_slots), []
    memory.grow(5)
    for start in range(0, len(stream), step):
        piece = stream[start : start + step]
        memory.add(piece, labels[start : start + step], piece.time[0])
        blocks.append(memory.inputs(piece.src, piece.dst, piece.time))
        memory = LabelHistory(memory.state_dict())
    return memory, {part: np.concatenate([b[part] for b in blocks]) for part in blocks[0]}


@given(SEEDS, st.sampled_from([0, 2.5, 3]), STEPS)
def test_inputs_are_those_of_the_labels_known_strictly_before(seed, delay, step):
    stream, labels = make(seed)
    _, inputs = replayed(stream, labels, delay, step)
    of_ends = inputs["labels of the ends"].reshape(60, 2, 3, 2, 3)
    recent = inputs["recent label counts"].reshape(60, 2, 2, 3)
    for i, ends in enumerate(zip(stream.src, stream.dst, strict=True)):
        age = stream.time[i] - stream.time - delay
        known = (labels >= 0) & (age > 0)
        for side, node in enumerate(ends):
            for role, column in enumerate((stream.src, stream.dst)):
                own = known & (column == node)
                counts = np.bincount(labels[own], minlength=3)
                latest = np.bincount(labels[own][-1:], minlength=3)
                expected = [np.log1p(counts), counts / (own.sum() + 1), latest]
                assert of_ends[i, role, :, side] == pytest.approx(np.array(expected))
                faded = np.bincount(labels[own], np.exp(-age[own] / SCALE), minlength=3)
                assert np.exp(recent[i, role, side]) == pytest.approx(faded + 1e-4)
            pair = labels[known & (stream.src == node) & (stream.dst == ends[1 - side])]
            found = inputs["labels of the pair"][i].reshape(2, 3)[side]
            assert found.tolist() == np.bincount(pair[-1:], minlength=3).tolist()


def test_displacement_in_a_full_pair_table_does_not_depend_on_the_calls():
    whole, single, roomy = (
        replayed(*make(0), 0, step, slots)[1]["labels of the pair"]
        for step, slots in ((60, 4), (1, 4), (60, 1 << 10))
    )
    np.testing.assert_array_equal(whole, single)
    assert (whole <= roomy).all() and (whole < roomy).any()


@given(SEEDS, st.sampled_from([0, 3]), st.sampled_from([4, 1 << 10]))
def test_late_and_corrected_labels_leave_the_state_of_prompt_ones(seed, delay, slots):
    (stream, labels), rng = make(seed), np.random.default_rng(seed + 1)
    early = np.where(labels < 0, -1, rng.integers(-1, 3, size=60))
    prompt, late = (replayed(stream, given, delay, 7, slots)[0] for given in (labels, early))
    halves = np.split(rng.permutation(60), 2)
    assert sum(late.relabel(rows, labels[rows]) for rows in halves) == (labels != early).sum()
    asked = *np.divmod(np.arange(25), 5), np.full(25, 21.0)
    for part, expected in prompt.inputs(*asked).items():
        np.testing.assert_allclose(late.inputs(*asked)[part], expected, atol=1e-9)


@given(SEEDS, STEPS, st.booleans())
def test_a_feature_is_set_against_the_raw_mean_of_each_ends_earlier_events(seed, step, heavy):
    stream, _ = make(seed)
    amounts = np.random.default_rng(seed).lognormal(size=(400, 1)).clip(max=3)
    amounts[-1] = 100 if heavy else 1
    encoder = FeatureEncoder.fit(FeatureTable.from_matrix(amounts))
    assert len(encoder.heavy) == heavy
    amounts = amounts[:60, 0] / (encoder.spread if heavy else encoder.deviation)
    raw = amounts * (encoder.spread if heavy else encoder.deviation)
    stream = Stream(stream.src, stream.dst, stream.time, encoder.transform(raw[:, None]))
    memory = Context.empty(Clock(), False, encoder, np.arange(1), [SCALE])
    memory.grow(5)
    for start in range(0, 60, step):
        memory.add(piece := stream[start : start + step], stream.time[start])
        inputs = memory.inputs(piece, piece.time)
        found = np.sinh(inputs["usual features"]).reshape(-1, 2, 4)
        for i, row in enumerate(range(start, start + len(piece))):
            before = stream.time < stream.time[row]
            assert inputs["pause"][i] == stream.time[row] - stream.time[before].max(initial=-np.inf)
            for side, ends in enumerate((stream.src, stream.dst)):
                own = amounts[before & (ends == ends[row])]
                expected = [own.mean(), amounts[row] / (own.mean() + 0.01)] if len(own) else [0, 0]
                assert found[i, side, :2] == pytest.approx(expected, rel=1e-3)
        memory = Context(memory.state_dict())


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_the_calendar_is_local(zone):
    clock = Clock(1_700_000_000, True, "s", zone)
    time, nodes = np.arange(0, 2e7, 99_999), np.zeros(201, int)
    memory = Context.empty(clock, False, FeatureEncoder.fit(FeatureTable.empty(1)), nodes[:0], [])
    found = memory.inputs(Stream(nodes, nodes, time, np.empty((201, 0))), time)["calendar"]
    local = pd.to_datetime(time + clock.origin, unit="s", utc=True).tz_convert(zone)
    np.testing.assert_array_equal(found, np.column_stack((local.hour, local.day_of_week)))
