"""No interruption, copy or fork leaves or sees a torn model."""

import copy
import os
import pickle
import signal
import sys
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dgnn_fast
from dgnn_fast.serving import recovery, state
from python_tests.serving.small_runs import (
    FUTURE,
    KINDS,
    answers,
    assert_close,
    observe,
    state_of,
    trained,
)

PACKAGE = str(Path(dgnn_fast.__file__).parent)
PIECE = 25
STREAMS = [kind for kind in KINDS if "snapshot" not in kind and "refit" not in kind]


@pytest.fixture(autouse=True, scope="module")
def small_pieces_and_frequent_backups():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state, "EVENTS_PER_PIECE", PIECE)
        patch.setattr(recovery, "LEAST_LOGGED_EVENTS", 100)
        patch.setattr(recovery, "BYTES_PER_LOGGED_EVENT", 10**9)
        yield


@contextmanager
def interrupted(at=None):
    """Ctrl-C before the package's line number `at`. Gives the lines run, and what was raised."""
    lines, raised = [], []

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE) or frame.f_code.co_name == "__del__":
            return None
        # Python raises no Ctrl-C between the last line of a `with` block and its exit.
        if event == "line" and frame.f_lineno not in with_lines(frame.f_code.co_filename):
            lines.append((frame.f_code, frame.f_lineno))
            if len(lines) - 1 == at:
                raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        yield lines, raised
    except KeyboardInterrupt as error:
        raised.append(error)
    finally:
        sys.settrace(None)


@cache
def with_lines(file):
    lines = enumerate(Path(file).read_text().splitlines(), 1)
    return {number for number, text in lines if text.lstrip().startswith("with ")}


def steps_of(call, kind):
    """The last visit to each line that the call runs: some of them, unless EVERY_STEP is set."""
    call(trained(kind))  # Fills the caches.
    model = trained(kind)
    with interrupted() as (lines, _):
        call(model)
    last = {line: step for step, line in enumerate(lines) if "/data/" not in line[0].co_filename}
    steps = sorted(last.values())
    return steps if os.environ.get("EVERY_STEP") else steps[:: len(steps) // 30 + 1]


@cache
def after(kind, count):
    model = trained(kind)
    observe(model, FUTURE[:count])
    return state_of(model)


def taken(model):
    return model.counts["events"] - 500


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["observe", "update"])
def test_an_interrupted_call_holds_a_prefix_and_a_retry_completes_it(kind, method):
    def call(model):
        observe(model, FUTURE) if method == "observe" else model.update(FUTURE)

    prefixes = set()
    for step in steps_of(call, kind):
        model = trained(kind)
        with interrupted(step) as (_, raised):
            call(model)
        prefixes.add(count := taken(model))
        for note in getattr(raised[0], "__notes__", ()):
            assert f"the first {count} of 60" in note
        assert_close(answers(model), after(kind, count)[: len(answers(model))])
        assert model.update(FUTURE).added == len(FUTURE) - count
        assert_close(state_of(model), after(kind, len(FUTURE)))
    assert {0, 2 * PIECE} <= prefixes <= {0, PIECE, 2 * PIECE, len(FUTURE)}


@pytest.mark.parametrize("kind", STREAMS)
def test_an_interrupted_edit_is_made_whole_or_not_at_all(kind):
    def call(model):
        model.delete_nodes(["u1", "u8"], model.last_time + 1)

    edited = trained(kind)
    call(edited)
    for step in steps_of(call, kind):
        model = trained(kind)
        with interrupted(step):
            call(model)
        whole = model.last_time == edited.last_time
        assert_close(state_of(model), state_of(edited) if whole else after(kind, 0))
        assert ("u8" in dict(model.recommend("u7", k=50))) != whole


@pytest.mark.parametrize("kind", ["default", "paper", "snapshots"])
def test_an_interrupted_query_changes_nothing(kind):
    for step in steps_of(state_of, kind):
        model = trained(kind)
        with interrupted(step):
            state_of(model)
        assert_close(state_of(model), after(kind, 0))
        observe(model, FUTURE)
        assert_close(state_of(model), after(kind, len(FUTURE)))


ACTIONS = st.tuples(
    st.sampled_from(["observe", "update", "ask", "copy", "pickle", "save"]),
    st.integers(1, 30),
    st.none() | st.integers(0, 1500),
)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(actions=st.lists(ACTIONS, min_size=4, max_size=10))
def test_random_calls_interruptions_copies_and_saves_equal_a_straight_replay(kind, actions):
    model = trained(kind)
    model.provenance.report = ""
    for action, size, step in actions:
        count = taken(model)
        with TemporaryDirectory() as folder, interrupted(step):
            if action == "observe":
                observe(model, FUTURE[count : count + size])
            elif action == "update":
                model.update(FUTURE[: count + size])
            elif action == "ask":
                state_of(model)
            elif action == "save":
                model.save(folder)
                model = dgnn_fast.load(folder)
            else:
                model = copy.copy(model) if action == "copy" else pickle.loads(pickle.dumps(model))
        assert_close(answers(model), after(kind, taken(model))[: len(answers(model))])
        assert count <= taken(model) <= count + size * (action in ("observe", "update"))
    model.update(FUTURE)
    assert_close(state_of(model), after(kind, len(FUTURE)))


@contextmanager
def writing(model):
    """Another thread observes, one row at a time."""
    thread = threading.Thread(target=lambda: [observe(model, FUTURE[i : i + 1]) for i in range(60)])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        yield thread
    finally:
        thread.join()
        sys.setswitchinterval(interval)


def test_copies_beside_a_writer_are_sound():
    model, copies = trained("default"), []
    with writing(model) as thread:
        while thread.is_alive() and len(copies) < 20:
            copies += [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for twin in copies:
        assert_close(state_of(twin), after("default", taken(twin)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_beside_a_writer_answers():
    model = trained("history")
    expected = [after("history", count) for count in range(61)]
    with writing(model):
        for _ in range(3):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(int(not np.allclose(state_of(model), expected[taken(model)], atol=2e-5)))
            assert os.waitpid(child, 0)[1] == 0
