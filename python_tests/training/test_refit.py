"""The refit that shares the test's replay."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from dgnn_fast.data import generate
from dgnn_fast.data.stream import Queries
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.predictors.stream.links import FeatureReader
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.stream.pipeline import _Job, train_stream


@pytest.fixture(scope="module")
def events():
    return generate.large_stream(2500, 60, tie=3, features=2)


@pytest.mark.parametrize("protocol", ["default", "tgb"])
def test_later_examples_are_those_of_a_plain_replay(events, protocol):
    job = _Job.of(events, Settings(epochs=1, protocol=protocol), Hooks())
    predictor, _ = job.train()
    job.test(predictor)
    stream, first = job.protocol.stream, job.protocol.split.train_end
    assert sorted(job.examples.for_refit) == list(range(len(stream)))
    later = stream[first:]
    predictor.reset()
    asked = Queries(later.src, later.dst[:, None], later.time)
    wanted = torch.from_numpy(Replay(FeatureReader(predictor), stream).ask(asked))
    assert_close(job.examples.features[first:, :1, : wanted.shape[2]], wanted)


def test_it_changes_the_head_and_neither_the_test_nor_the_state(events):
    (kept, plain), (refitted, metrics) = (
        train_stream(events, Settings(epochs=1, refit=refit)) for refit in (False, True)
    )
    assert metrics["test"] == pytest.approx(plain["test"], abs=1e-4)
    asked = Queries(np.arange(9), np.arange(9)[::-1, None], np.full(9, events.time[-1] + 1))
    assert_close(refitted.features(None, asked), kept.features(None, asked))
    assert not np.allclose(refitted.logits(asked), kept.logits(asked), atol=1e-3)
