import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

from dgnn_fast.data import read_events
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation import Evaluator, evaluate

PROTOCOLS = ["default", "dyglib", "tgb"]


class Counts:
    """Ignores time, so it would use any event that it was shown too early."""

    def __init__(self):
        self.pairs, self.log = Counter(), []

    def score(self, src, dst, t):
        assert not self.log or t.min() > self.log[-1][2]
        return [self.pairs[pair] for pair in zip(src, dst, strict=True)]

    def observe(self, src, dst, t, features=None):
        self.pairs.update(zip(src, dst, strict=True))
        extra = [None] * len(t) if features is None else features.tolist()
        self.log += zip(src, dst, t, extra, strict=True)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    src = rng.integers(30, size=1500)
    dst = (src + rng.geometric(0.4, 1500)) % 30
    return pd.DataFrame({"src": src, "dst": dst, "time": np.sort(rng.integers(500, size=1500))})


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_model_is_shown_the_users_own_ids_times_and_features_once(frame, protocol):
    frame = pd.DataFrame(
        {
            "src": "user " + frame.src.astype(str),
            "dst": "user " + frame.dst.astype(str),
            "time": frame.time + 1_700_000_000_000_000_001,
            "amount": np.arange(1500) / 8,
            "channel": ["web", "app", "post"] * 500,
        }
    )
    model = Counts()
    result = evaluate(model, read_events(frame, features="amount,channel"), protocol)
    assert model.log == [(s, d, t, rest) for s, d, t, *rest in frame.itertuples(index=False)]
    assert result["mrr" if protocol == "tgb" else "ap"] > 0.4
    assert result["protocol"] == protocol and "strictly before" in result["freshness"]


@pytest.mark.parametrize("protocol", ["default", "dyglib"])
def test_a_model_that_ignores_time_gains_nothing_from_repeated_rows(protocol):
    src, dst = np.random.default_rng(0).integers(80, size=(2, 3000)).repeat(3, axis=1)
    frame = pd.DataFrame({"src": src, "dst": dst, "time": np.arange(9000) // 3})
    for batch_size in (None, 200):
        result = evaluate(Counts(), frame, protocol, batch_size=batch_size)
        assert result["auc"] == pytest.approx(0.5, abs=0.04)


def test_batches_make_history_stale_and_the_result_says_so(frame):
    fresh, stale = (evaluate(Counts(), frame, batch_size=size) for size in (None, 100))
    assert "batch of 100" in stale["freshness"] and stale["ap"] != fresh["ap"]
    assert evaluate(Counts(), frame, batch_size=1)["ap"] == fresh["ap"]


def test_validation_stops_before_the_test_part_and_a_test_can_go_on_from_there(frame):
    evaluator, model = Evaluator(frame, "dyglib"), Counts()
    assert len(evaluator.train) < evaluator.split.train_end
    assert evaluator.validate(model)["ap"] > 0.7
    assert len(model.log) == evaluator.split.validation_end
    with pytest.raises(InputError, match="reset"):
        evaluator.test(model)
    with pytest.raises(InputError, match="begin at"):
        evaluator.test(model, observed=len(frame))
    assert evaluator.test(model, observed=len(model.log)) == evaluator.test(Counts())


def test_a_model_with_reset_and_tensor_scores_can_be_tested_twice(frame):
    class Resettable(Counts):
        reset = Counts.__init__

        def score(self, *query):
            return torch.tensor(super().score(*query), dtype=torch.bfloat16).requires_grad_()[
                :, None
            ]

    evaluator, model = Evaluator(frame), Resettable()
    assert evaluator.test(model) == evaluator.test(model) == evaluator.test(Counts())


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (None, "needs a method score"),
        (lambda *q: [0.5], "each pair"),
        (lambda *q: q[2] * np.nan, "NaN"),
    ],
)
def test_a_faulty_model_is_refused(frame, score, message):
    model = Counts()
    model.score = score
    with pytest.raises(InputError, match=message):
        evaluate(model, frame)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_tgb_data_set_brings_its_splits_and_negatives(frame, tmp_path, monkeypatch, wrapped):
    plain = pytest.importorskip("tgb.linkproppred.dataset")
    from tgb.linkproppred.dataset_pyg import PyGLinkPropPredDataset
    from tgb.linkproppred.evaluate import Evaluator as TgbEvaluator

    monkeypatch.setattr(plain, "PROJ_DIR", "")
    folder = tmp_path / "tgbl_wiki"
    folder.mkdir()
    frame.assign(label=0, size=1.5).to_csv(folder / "tgbl-wiki_edgelist_v2.csv", index=False)
    rng = np.random.default_rng(1)
    events = list(zip(frame.src, frame.dst + 30, frame.time, strict=True))
    negatives = {event: rng.integers(30, 60, size=rng.integers(1, 20)) for event in events}
    for part in ("val", "test"):
        (folder / f"tgbl-wiki_{part}_ns_v2.pkl").write_bytes(pickle.dumps(negatives))
    kind = PyGLinkPropPredDataset if wrapped else plain.LinkPropPredDataset
    dataset = kind("tgbl-wiki", root=str(tmp_path), download=False)

    evaluator, oracle = Evaluator(dataset), TgbEvaluator("tgbl-wiki")
    for run, mask in ((evaluator.validate, dataset.val_mask), (evaluator.test, dataset.test_mask)):
        expected = []
        for row in np.flatnonzero(np.asarray(mask)):
            src, dst, time = events[row]
            counts = Counter(d for s, d, t in events if s == src and t < time)
            scores = np.array([counts[d] for d in [dst, *negatives[events[row]]]])
            given = {"y_pred_pos": scores[:1], "y_pred_neg": scores[1:], "eval_metric": ["mrr"]}
            expected.append(oracle.eval(given)["mrr"])
        result = run(Counts())
        assert result["mrr"] == pytest.approx(np.mean(expected))
        assert result["protocol"] == "tgb" and "py-tgb" in result["negatives"]
