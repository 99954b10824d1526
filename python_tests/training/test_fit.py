import numpy as np
import pytest

import dgnn_fast
from dgnn_fast import InputError, Settings
from dgnn_fast.runs import checkpoints
from dgnn_fast.runs.archive import write_archive
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.serving.provenance import Provenance
from python_tests.serving.small_runs import NETWORK, PAST, SNAPSHOTS, assert_close, state_of


class Interrupting(Hooks):
    """Presses Ctrl-C at a given report of progress."""

    def __init__(self, at=None):
        self.at, self.reports = at, 0

    def progress(self, *_, **__):
        self.reports += 1
        if self.reports == self.at:
            raise KeyboardInterrupt


@pytest.fixture(autouse=True)
def every_checkpoint_and_no_report(monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_SHARE_OF_TIME", 2.0)
    monkeypatch.setattr(Provenance, "render", lambda *_: "")


def fit(**options):
    return dgnn_fast.fit(PAST, **{"features": "amount,channel", "device": "cpu", **options})


def bits_of(model, folder):
    """Weights and temporal state, as saved."""
    write_archive(folder / "bits", model._predictor.state_dict())
    return (folder / "bits").read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        {**NETWORK, "epochs": 3, "refit": True},
        {**NETWORK, "epochs": 3, "preset": "paper"},
        {**SNAPSHOTS, "epochs": 3, "task": "edge"},
        {"model": "history", "epochs": 3, "seeds": 2},
    ],
    ids=["default", "paper", "snapshots", "seeds"],
)
def test_a_resumed_run_equals_an_unbroken_one(options, tmp_path, caplog):
    caplog.set_level("INFO", "dgnn_fast")
    counter = Interrupting()
    unbroken = fit(hooks=counter, **options)
    for share in (0.45, 0.8):
        out = tmp_path / str(share)
        with pytest.raises(KeyboardInterrupt):
            fit(out=out, hooks=Interrupting(int(share * counter.reports)), **options)
        fit(out=out, resume=True, **options)
        resumed = dgnn_fast.load(out, "cpu")
        assert bits_of(resumed, tmp_path) == bits_of(unbroken, tmp_path)
        assert resumed.metrics["test"] == unbroken.metrics["test"]
        assert not (out / "checkpoints").exists()
    assert "Resuming" in caplog.text


def test_resume_refuses_other_data_or_settings_and_survives_a_damaged_checkpoint(tmp_path):
    options = {**NETWORK, "epochs": 2, "out": tmp_path}
    counter = Interrupting()
    unbroken = fit(**options | {"out": None}, hooks=counter)
    with pytest.raises(KeyboardInterrupt):
        fit(hooks=Interrupting(counter.reports - 1), **options)
    with pytest.raises(InputError, match="unfinished"):
        fit(**options)
    with pytest.raises(InputError, match="unfinished"):
        dgnn_fast.load(tmp_path)
    with pytest.raises(InputError, match="seed was 0, not 1"):
        fit(resume=True, seed=1, **options)
    with pytest.raises(InputError, match="the data differs"):
        fit(resume=True, features="amount", **options)
    next(tmp_path.glob("checkpoints/*.safetensors")).write_bytes(b"lost")
    assert_close(state_of(fit(resume=True, **options)), state_of(unbroken))

    assert fit(resume=True, hooks=Interrupting(at=1), **options).counts["events"] == len(PAST)
    with pytest.raises(InputError, match="already holds a run"):
        fit(**options)
    with pytest.raises(InputError, match="seed was 0"):
        fit(resume=True, seed=1, **options)


def test_an_interrupted_overwrite_keeps_the_old_run(tmp_path):
    fit(out=tmp_path, model="edgebank")
    with pytest.raises(KeyboardInterrupt):
        fit(out=tmp_path, overwrite=True, model="history", hooks=Interrupting(at=2))
    assert dgnn_fast.load(tmp_path).settings.model == "edgebank"


def test_a_refused_training_leaves_no_folder(tmp_path):
    with pytest.raises(InputError, match="width"):
        fit(out=tmp_path / "run", model="dedgcn")
    assert not (tmp_path / "run").exists()


def test_of_two_loaded_models_the_second_to_save_is_refused(tmp_path):
    fit(out=tmp_path, model="edgebank")
    first, second = dgnn_fast.load(tmp_path), dgnn_fast.load(tmp_path)
    first.observe("u1", "u2", first.now)
    first.save(tmp_path)
    first.save(tmp_path)
    with pytest.raises(InputError, match="another writer"):
        second.save(tmp_path)


def test_seeds_give_the_mean_and_the_first_seeds_model():
    options = {"model": "history", "epochs": 1}
    singles = [fit(seed=seed, **options) for seed in (4, 5, 6)]
    model, values = fit(seed=4, seeds=3, **options), [m.metrics["test"]["ap"] for m in singles]
    assert model.metrics["test"]["ap"] == pytest.approx(np.mean(values))
    assert model.metrics["test_std"]["ap"] == pytest.approx(np.std(values, ddof=1))
    assert_close(state_of(model), state_of(singles[0]))


@pytest.mark.parametrize(
    "options, named",
    [
        ({"model": "jodie"}, "--model must be"),
        ({"epochs": 0}, "--epochs"),
        ({"epochs": 1.5}, "--epochs"),
        ({"learning_rate": float("nan")}, "--learning-rate"),
        ({"dropout": 1}, "--dropout"),
        ({"validation": 0}, "--validation must be"),
        ({"test": float("nan")}, "--test must be"),
        ({"validation": 0.6, "test": 0.4}, "add up"),
        ({"device": "tpu"}, "--device"),
        ({"every": "1d"}, "--every has no effect"),
        ({"model": "dedgcn", "hops": 1}, "--hops has no effect"),
        ({"model": "dedgcn", "protocol": "tgb"}, "--protocol has no effect"),
        ({"model": "history", "memory": False}, "--no-memory has no effect"),
        ({"preset": "paper", "max_pairs": 5}, "--max-pairs"),
        ({"label_delay": 0}, "--label-delay"),
        ({"task": "edge", "label_delay": -1}, "--label-delay"),
    ],
)
@pytest.mark.usefixtures("flags_in_errors")
def test_bad_settings_name_their_option(options, named):
    with pytest.raises(InputError, match=named):
        Settings(**options)


def test_an_unknown_keyword_is_refused():
    for data in (PAST, dgnn_fast.read_events(PAST)):
        with pytest.raises(InputError, match="epoch"):
            dgnn_fast.fit(data, epoch=1)
