import pytest
import torch

import dgnn_fast
from dgnn_fast import InputError
from dgnn_fast.predictors.stream.blueprint import Blueprint
from dgnn_fast.runtime import budget as memory
from dgnn_fast.settings import Settings
from dgnn_fast.training.stream import budget as stream_memory
from python_tests.serving.small_runs import KINDS, PAST, trained


def leave(monkeypatch, host, gpu=0):
    monkeypatch.setattr(memory, "available_memory", lambda d: host if d.type == "cpu" else gpu)


@pytest.mark.parametrize("options", [{"mails": 1024}, {"model": "dedgcn", "every": 25}])
def test_a_job_that_cannot_fit_is_refused_and_leaves_nothing(options, monkeypatch, tmp_path):
    leave(monkeypatch, 10**6)
    with pytest.raises(InputError, match=r"500 events .* needs about 0\.\d GB .* lower width="):
        dgnn_fast.fit(PAST, width=4096, device="cpu", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_the_state_must_fit_on_the_gpu_too(monkeypatch):
    leave(monkeypatch, 10**12, gpu=10**9)
    monkeypatch.setattr(stream_memory, "choose_device", lambda _: torch.device("cuda", 0))
    settings = Settings(preset="paper")
    network = Blueprint.of(settings, 0, 0, 1.0)
    stream_memory.check_memory(10**6, 10**5, 0, settings, network)
    with pytest.raises(InputError, match=r"5\.9 GB of memory on cuda:0"):
        stream_memory.check_memory(10**6, 10**6, 0, settings, network)


def test_each_process_on_a_machine_counts(monkeypatch):
    leave(monkeypatch, 3 * 10**9)
    memory.check_fits("it", {"shrink": 2 * 10**9})
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(InputError, match=r"4\.0 GB"):
        memory.check_fits("it", {"shrink": 2 * 10**9})


@pytest.mark.parametrize("kind", KINDS)
def test_a_test_with_no_room_for_its_copy_is_refused(kind, monkeypatch):
    model = trained(kind)
    leave(monkeypatch, 1000)
    with pytest.raises(InputError, match="works on a copy"):
        model.evaluate(PAST)
