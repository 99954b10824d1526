"""Which device a job gets. A small program stands in for the trial."""

import sys

import pytest
import torch

from dgnn_fast.errors import InputError
from dgnn_fast.runtime import device, verdict
from dgnn_fast.runtime.device import CPU, choose_device, same_or_auto

PASSES, CRASHES = "pass", "os.abort()"
WRONG = "print('TGN: off by 0.5'); sys.exit(1)"


class Machine:
    """Two cards, a build with CUDA kernels, and an empty cache."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.patch = folder, monkeypatch
        (folder / "library").write_text("built")
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        for name in (verdict.SWITCH, "DGNN_FAST_CACHE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(verdict, "BACKENDS", ("cpu", "cuda"))
        monkeypatch.setattr(verdict, "library_path", lambda _: folder / "library")
        self.cuda(is_available=True, is_initialized=False, device_count=2)
        self.cuda(get_device_name="A100", get_device_capability=(8, 0))
        self.trial_does(PASSES)

    def cuda(self, **answers):
        for name, answer in answers.items():
            self.patch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    def trial_does(self, code):
        log = self.folder / "trials"
        log.touch()
        program = (
            f"import os, sys; print(sys.argv[1], file=open({str(log)!r}, 'a'), flush=True); {code}"
        )
        self.patch.setattr(verdict, "TRIAL", (sys.executable, "-S", "-c", program))
        self.new_process()

    @property
    def trials(self):
        return (self.folder / "trials").read_text().split()

    def new_process(self):
        verdict.gpu_problem.cache_clear()
        device._warn_once.cache_clear()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for a core file
    machine = Machine(tmp_path, monkeypatch)
    yield machine
    machine.new_process()


@pytest.mark.parametrize("change", ["build", "torch", "driver", "card"])
def test_a_card_is_tried_once_until_something_changes(machine, change):
    for _ in range(2):
        assert choose_device("auto") == torch.device("cuda:0")
        machine.new_process()
    assert machine.trials == ["cuda:0"]
    {
        "build": lambda: (machine.folder / "library").write_text("rebuilt"),
        "torch": lambda: machine.patch.setattr(torch, "__version__", "9.0"),
        "driver": lambda: machine.patch.setattr(verdict, "_driver", lambda: "999"),
        "card": lambda: machine.cuda(get_device_name="T4"),
    }[change]()
    choose_device("auto")
    assert len(machine.trials) == 2


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (WRONG, "off by 0.5.*Delete .*json"),
        (CRASHES, "status -6"),
        ("print('no kernel image is available'); sys.exit(1)", "Reinstall"),
    ],
)
def test_after_a_failure_auto_takes_the_cpu_and_cuda_is_refused(machine, caplog, code, words):
    machine.trial_does(code)
    assert choose_device("auto") == choose_device("auto") == CPU
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warning.startswith("Running on the CPU: cuda:0 failed") and "\n" not in warning
    machine.new_process()
    with pytest.raises(InputError, match=f"{words}.*device='cpu'"):
        choose_device("cuda")
    assert len(machine.trials) == 1 and "failed" in verdict.gpu_verdicts()[0]


@pytest.mark.parametrize(
    "code", ["print('CUDA out of memory'); sys.exit(1)", "import time; time.sleep(60)"]
)
def test_a_passing_trouble_is_not_held_against_the_card(machine, code):
    machine.trial_does(code)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verdict, "TIME_LIMIT_SECONDS", 0.1 if "sleep" in code else 60)
        assert choose_device("auto") == CPU
    machine.trial_does(PASSES)
    assert choose_device("auto").type == "cuda"


def test_a_cache_that_is_damaged_or_cannot_be_written_only_costs_a_trial(machine):
    choose_device("auto")
    next(machine.folder.rglob("gpu-*.json")).write_text('{"fail')
    for home in ("cache", "library"):
        machine.patch.setenv("XDG_CACHE_HOME", str(machine.folder / home))
        machine.new_process()
        assert choose_device("auto").type == "cuda"
    assert len(machine.trials) == 3


def test_nothing_is_tried_without_kernels_without_a_network_or_when_switched_off(machine, caplog):
    assert choose_device("auto", has_network=False) == CPU
    machine.patch.setenv(verdict.SWITCH, "0")
    assert choose_device("auto").type == "cuda" and "not checked" in verdict.gpu_verdicts()[1]
    machine.patch.setattr(verdict, "BACKENDS", ("cpu",))
    machine.new_process()
    assert choose_device("auto") == CPU and "without its CUDA kernels" in caplog.text
    with pytest.raises(InputError, match="DGNN_FAST_CUDA=1"):
        choose_device("cuda")
    assert not machine.trials


def test_cuda_is_torchs_current_card_or_the_ranks_own(machine):
    machine.cuda(is_initialized=True, current_device=1)
    assert [choose_device(name).index for name in ("auto", "cuda", "cuda:0")] == [1, 1, 0]
    machine.cuda(current_device=0)
    machine.patch.setenv("LOCAL_RANK", "1")
    assert choose_device("cuda").index == 1


def test_ranks_all_take_the_cpu_if_one_card_fails(machine):
    machine.trial_does("sys.exit(sys.argv[1] == 'cuda:1' or 'LOCAL_WORLD_SIZE' in os.environ)")
    machine.patch.setattr(torch.cuda, "get_device_name", str)
    machine.patch.setenv("LOCAL_WORLD_SIZE", "2")
    assert choose_device("auto") == CPU and machine.trials == ["cuda:0", "cuda:1"]


def test_a_copy_stays_on_its_device_where_that_exists(machine):
    places = [same_or_auto(torch.device(name)) for name in ("cpu", "cuda:1", "cuda:2")]
    assert places == ["cpu", "cuda:1", "auto"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_the_real_trial_reports_a_missing_gpu():
    failure = verdict._run_trial(0)
    assert "CUDA" in failure or "NVIDIA" in failure
