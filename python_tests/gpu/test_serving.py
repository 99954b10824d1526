"""Where a trained model lives, and what its small calls cost a GPU."""

import copy
import json
import pickle

import pytest
import torch

import dgnn_fast
from dgnn_fast.cli import data as cli
from dgnn_fast.runtime import device, verdict
from python_tests.gpu.mock import mock_gpu
from python_tests.gpu.test_on_mock import KINDS, PAPER, events


@pytest.mark.parametrize("kind", ["paper", "gcn"])
def test_a_copy_keeps_its_device_where_that_exists(kind, monkeypatch):
    with mock_gpu():
        for place in ("cpu", "cuda"):
            model = dgnn_fast.fit(events(), device=place, **KINDS[kind])
            pickled = pickle.dumps(model)
            for twin in (copy.deepcopy(model), pickle.loads(pickled)):
                assert twin._predictor.device.type == place
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert pickle.loads(pickled)._predictor.device.type == "cpu"


@pytest.mark.parametrize("model", ["history", "edgebank"])
def test_a_model_with_no_network_never_asks_about_the_gpu(model, tmp_path):
    with mock_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "gpu_problem", lambda _: pytest.fail("the card was checked"))
        dgnn_fast.fit(events(), model=model, out=tmp_path)
        assert dgnn_fast.load(tmp_path)._predictor.device.type == "cpu"


def test_a_score_of_nodes_asked_about_before_does_not_touch_the_gpu():
    with mock_gpu() as gpu:
        model = dgnn_fast.fit(events(), **PAPER)
        first = model.score([1, 2], [3, 4], model.now)
        gpu.counts.clear()
        assert model.score(2, 4, model.now) == first[1] and not gpu.counts


def test_info_shows_the_verdict(monkeypatch, capsys):
    monkeypatch.setattr(verdict, "gpu_problem", lambda _: "cuda:0 failed")
    with mock_gpu():
        cli.info(as_json=True)
    assert json.loads(capsys.readouterr().out)["gpu_check"] == ["cuda:0 failed"]


def test_the_users_own_checkpoints_do_not_make_a_run_unfinished(tmp_path):
    dgnn_fast.fit(events(), model="edgebank", out=tmp_path)
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints" / "mine.pt").touch()
    before = (tmp_path / "run.json").read_text()
    dgnn_fast.fit(events(), model="edgebank", out=tmp_path, resume=True)
    assert (tmp_path / "run.json").read_text() == before
