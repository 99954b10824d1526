"""The five promises as tests that any `StreamModel` can inherit.

    class TestMyModel(dgnn_fast.testing.FivePromises):
        model = MyModel

pytest collects such a class. Without pytest, call `TestMyModel().check()`.
"""

from __future__ import annotations

import copy
from functools import cache
from itertools import pairwise
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from dgnn_fast.errors import InputError
from dgnn_fast.serving.load import load
from dgnn_fast.serving.model import Model
from dgnn_fast.training.fit import fit

TRAINING_EVENTS, BATCH_SIZE = 500, 16


def _events(count: int, seed: int) -> pd.DataFrame:
    """Ties, a feature, and nodes that join after the training part."""
    rng = np.random.default_rng(seed)
    src = rng.integers(24, size=count)
    dst = (src + rng.choice([1, 2, 7], count)) % 24
    src[(np.arange(count) > TRAINING_EVENTS) & (rng.random(count) < 0.15)] += 24
    time = 1_700_000_000 + (rng.random(count) < 0.55).cumsum()
    return pd.DataFrame({"src": src, "dst": dst, "time": time, "amount": rng.random(count)})


PAST, FUTURE = _events(580, 0)[:TRAINING_EVENTS], _events(580, 0)[TRAINING_EVENTS:]


class FivePromises:
    """A test suite that checks a `StreamModel` for the five promises of a live `Model`.

    No answer depends on the future; asking changes nothing; it does not matter how events are cut
    into calls or saves; new ids work; and a refused call changes nothing. Subclass it. pytest
    collects the subclass, and `check` runs it without pytest.

    Attributes:
        model: Your class, or the name of a built-in model.
        options: More keywords for `fit`.
        tolerance: The largest difference in logits that counts as equal.

    Examples:
        >>> class TestHistory(dgnn_fast.testing.FivePromises):
        ...     model = "history"
        >>> TestHistory().test_causal()
    """

    model: ClassVar[Any]
    options: ClassVar[dict[str, Any]] = {}
    tolerance = 1e-4

    def check(self) -> None:
        """Run every test, and raise `AssertionError` at the first broken promise."""
        for name in dir(self):
            if name.startswith("test_"):
                getattr(self, name)()

    def test_causal(self) -> None:
        """An answer for time t depends on no event at or after t."""
        for time in FUTURE.time.iloc[[9, 30, 47, 70]].tolist():
            model = self._trained(FUTURE[FUTURE.time < time])
            expected = _answers(model, time)
            _observe(model, _events(3 * BATCH_SIZE, 1).assign(time=time))
            later = _answers(model, time + 1)
            self._same(_answers(model, time), expected, "events changed a score at their own time")
            assert not np.array_equal(later, expected), "events never change a score"

    def test_asking_changes_nothing(self) -> None:
        """Scores and recommendations change no later answer."""
        asked = self._trained()
        for piece in _pieces(7):
            _answers(asked, asked.last_time + 50)
            asked.recommend([1, 999])
            _observe(asked, piece)
        self._same(_answers(asked), _answers(self._trained(FUTURE)), "a query changed the state")

    def test_online_equals_offline(self) -> None:
        """Neither the cuts between calls nor a save matters, and a replay repeats the test."""
        expected = _answers(self._trained(FUTURE))
        for size in (1, 23):
            self._same(_answers(self._trained(*_pieces(size))), expected, "the cuts matter")
        with TemporaryDirectory() as folder:
            self._trained(FUTURE[:37]).save(folder)
            loaded = load(folder, "cpu", model=self.model)
        _observe(loaded, FUTURE[37:])
        self._same(_answers(loaded), expected, "some state is missing from state_dict")
        model = self._trained(FUTURE)
        again = model.evaluate(PAST)["test"]["auc"]
        assert abs(again - model.metrics["test"]["auc"]) < 0.005, "reset leaves some state behind"

    def test_new_ids_are_welcome(self) -> None:
        """Asking about a new id works and adds no node, and observing one disturbs no other."""
        model, names = self._trained(), np.arange(1000, 1200)
        known, time = len(model.nodes), model.now
        assert np.isfinite(model.score(names[:-1], names[1:], time)).all()
        assert len(model.nodes) == known, "asking added a node"
        expected = _answers(model, time)
        model.observe(names[:-1], names[1:], time, [0.5])
        self._same(_answers(model, time), expected, "grow changed the nodes that were there")
        assert np.isfinite(model.score(names[:-1], names[1:], time + 1)).all()

    def test_all_or_nothing(self) -> None:
        """A call with a bad row is refused, and the model stays as it was."""
        model = self._trained()
        expected = _answers(model)
        for column, value in (("time", 5), ("src", None), ("amount", np.inf)):
            bad = FUTURE.astype(object)
            bad.loc[bad.index[60], column] = value
            try:
                _observe(model, bad)
            except InputError:
                self._same(_answers(model), expected, "a refused call changed the state")
            else:
                raise AssertionError(f"a bad {column} was taken in")

    def _trained(self, *pieces: pd.DataFrame) -> Model:
        model = copy.deepcopy(_fitted(type(self)))  # type: ignore[arg-type]
        for piece in pieces:
            _observe(model, piece)
        return model

    def _same(self, found: np.ndarray, expected: np.ndarray, fault: str) -> None:
        np.testing.assert_allclose(found, expected, rtol=0, atol=self.tolerance, err_msg=fault)


@cache
def _fitted(suite: type[FivePromises]) -> Model:
    options = {"epochs": 2, "batch_size": BATCH_SIZE, "device": "cpu", **suite.options}
    model = fit(PAST, model=suite.model, features="amount", **options)
    model.provenance.report = ""  # Drawing it would take most of the time.
    return model


def _pieces(size: int) -> list[pd.DataFrame]:
    return [FUTURE[start:stop] for start, stop in pairwise([*range(0, len(FUTURE), size), None])]


def _observe(model: Model, rows: pd.DataFrame) -> None:
    model.observe(rows.src, rows.dst, rows.time, rows[["amount"]])


def _answers(model: Model, time: Any = None) -> np.ndarray:
    """Logits, as a sure model's probabilities would hide a change. One pair is asked alone too."""
    time = model.now if time is None else time
    chances = np.append(model.score(FUTURE.src, FUTURE.dst, time), model.score(1, 2, time))
    return np.log(chances.clip(1e-9) / (1 - chances).clip(1e-9))
