"""Our networks keep the promises, and the suite notices a network that does not."""

import copy
import runpy
from pathlib import Path
from typing import ClassVar

import pytest
import torch

import dgnn_fast
from dgnn_fast import InputError
from dgnn_fast.testing import FUTURE, PAST, FivePromises

Mine = runpy.run_path(Path(__file__).parents[2] / "examples" / "own_model.py")["RecentPartners"]


class TestDefault(FivePromises):
    model = "dgnn-mn"
    options: ClassVar = {"width": 8}


class TestDefaultAlone(TestDefault):
    options: ClassVar = {"width": 8, "history": False}


class TestPaper(TestDefault):
    options: ClassVar = {"width": 8, "preset": "paper", "learning_rate": 0.01}


class TestTGN(TestDefault):
    model = "tgn"


class TestAPAN(TestDefault):
    model = "apan"


class TestOwnClass(FivePromises):
    model = Mine


class TestOwnClassWithHistory(TestOwnClass):
    options: ClassVar = {"history": True}


class Counts(dgnn_fast.StreamModel):
    """Its state is a plain buffer, so it resets and grows by itself."""

    def __init__(self, num_nodes):
        super().__init__()
        self.register_buffer("counts", torch.zeros(num_nodes))
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, src, candidates, t):
        return self.gain * self.counts[candidates].log1p()

    def observe(self, src, dst, t, features, reuse=None):
        self.counts += dst.bincount(minlength=len(self.counts))

    def reset(self):
        self.counts.zero_()

    def grow(self, num_nodes):
        self.counts = torch.nn.functional.pad(self.counts, (0, num_nodes - len(self.counts)))


class TestPlainBuffers(FivePromises):
    model = Counts


class CountsQueries(Counts):
    def forward(self, src, candidates, t):
        logits = super().forward(src, candidates, t)
        self.counts = self.counts + 1
        return logits


class NeverResets(Counts):
    def reset(self):
        self.counts = self.counts.roll(1) * self.counts.sum().gt(0)


class GrowsBlank(Counts):
    def grow(self, num_nodes):
        self.counts = torch.zeros(num_nodes)


class HidesState(Counts):
    hidden = 0

    def forward(self, src, candidates, t):
        return super().forward(src, candidates, t) + self.hidden / 100

    def observe(self, src, dst, t, features, reuse=None):
        self.hidden += 1


@pytest.mark.parametrize("broken", [CountsQueries, NeverResets, GrowsBlank, HidesState])
def test_the_suite_finds_a_broken_promise(broken):
    with pytest.raises(AssertionError):
        type("Suite", (FivePromises,), {"model": broken})().check()


def test_a_run_of_ones_own_class_needs_that_class(tmp_path):
    model = dgnn_fast.fit(PAST, model=Mine, width=4, epochs=1, out=tmp_path)
    with pytest.raises(InputError, match=r"load\(run, model=RecentPartners\)"):
        dgnn_fast.load(tmp_path)
    with pytest.raises(InputError, match="does not fit Counts"):
        dgnn_fast.load(tmp_path, model=Counts)
    assert "RecentPartners" in (tmp_path / "report.html").read_text()
    resumed = dgnn_fast.fit(PAST, model=Mine, width=4, epochs=1, out=tmp_path, resume=True)
    assert resumed.recommend(1) == copy.deepcopy(model).recommend(1)


@pytest.mark.parametrize("model", [Counts, Mine, "tgn", "apan"])
@pytest.mark.parametrize("history", [True, False])
def test_any_network_learns_labels(model, history):
    labelled = PAST.assign(label=PAST.amount > 0.6)
    options = {"task": "edge", "features": "amount", "epochs": 2, "history": history}
    run = dgnn_fast.fit(labelled, model=model, **options)
    assert run.decide(run.classify(1, [2, 3], features=[[0.95], [0.05]])).tolist() == [
        *run.classes[::-1]
    ]


def test_what_a_network_lacks_is_refused_and_changes_nothing():
    with pytest.raises(InputError, match="hops= has no effect"):
        dgnn_fast.fit(PAST, model=Counts, hops=1)
    with pytest.raises(InputError, match="subclass"):
        dgnn_fast.fit(PAST, model=torch.nn.Identity)
    model = dgnn_fast.fit(PAST, model=Counts, history=True, epochs=1)
    before = model.score(FUTURE.src, FUTURE.dst, model.now)
    with pytest.raises(InputError, match="Counts has no method delete_nodes"):
        model.delete_nodes(1)
    with pytest.raises(InputError, match="no embeddings"):
        model.embed()
    assert (model.score(FUTURE.src, FUTURE.dst, model.now) == before).all()
