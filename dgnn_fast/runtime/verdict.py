"""Whether a GPU can be trusted. The trial runs in a process of its own, since a CUDA fault lasts
until its process ends, and the result is kept for that build, torch, driver and kind of card.
"""

import ctypes
import hashlib
import json
import logging
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock

from dgnn_fast import __version__
from dgnn_fast.data.spool import cache_folder
from dgnn_fast.ops._library import BACKENDS, NO_CUDA_KERNELS, library_path

logger = logging.getLogger(__name__)

SWITCH = "DGNN_FAST_GPU_CHECK"
TRIAL = (sys.executable, "-P", "-m", "dgnn_fast.runtime.trial")
TIME_LIMIT_SECONDS = 300

_TIMED_OUT, _KILLED = "it took too long", "it was stopped from outside"
# These say nothing about the next try, so they are not kept.
_PASSING_TROUBLES = (_TIMED_OUT, _KILLED, "out of memory", "busy or unavailable", "ALLOC_FAILED")
_NO_CODE = ("no kernel image", "unsupported toolchain")
_OF_TORCHRUN = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID")


@cache
def gpu_problem(index: int) -> str | None:
    """None if this GPU may be used; otherwise one line on why not, and what to do."""
    if "cuda" not in BACKENDS:
        return NO_CUDA_KERNELS
    if os.environ.get(SWITCH) == "0":
        return None
    try:
        card = f"{torch.cuda.get_device_name(index)}, {torch.cuda.get_device_capability(index)}"
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return f"torch cannot open cuda:{index} ({_one_line(str(error))}). Check the driver"
    record = _record_for(card)
    failure = _kept_or_new_failure(record, index)
    if failure is None:
        return None
    if any(words in failure for words in _NO_CODE):
        advice = "Reinstall dgnn_fast on this machine, with a torch and an nvcc that know the card"
    else:
        retry = f"Delete {record}" if record.exists() else "Run again"
        advice = f"{retry} to repeat the check, or set {SWITCH}=0 to skip it"
    return f"cuda:{index} failed its check against the CPU ({failure}). {advice}"


def gpu_verdicts() -> list[str]:
    """A line for each GPU. It checks those that have no verdict yet."""
    passed = f"not checked, as {SWITCH}=0" if os.environ.get(SWITCH) == "0" else "passed its check"
    return [gpu_problem(n) or f"cuda:{n} {passed}" for n in range(torch.cuda.device_count())]


def _kept_or_new_failure(record: Path, index: int) -> str | None:
    with ExitStack() as stack:
        with suppress(OSError):  # With no folder to write in, each process checks for itself.
            record.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(record.with_suffix(".lock")))
        with suppress(OSError, ValueError, KeyError, TypeError):
            return json.loads(record.read_bytes())["failure"]
        failure = _run_trial(index)
        if not any(words in (failure or "") for words in _PASSING_TROUBLES):
            with suppress(OSError):
                record.write_text(json.dumps({"failure": failure}), encoding="utf-8")
        return failure


def _run_trial(index: int) -> str | None:
    logger.info(f"Checking cuda:{index} against the CPU, once for this build and card.")
    environment = {name: value for name, value in os.environ.items() if name not in _OF_TORCHRUN}
    environment |= {SWITCH: "0", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    try:
        trial = subprocess.run(
            [*TRIAL, f"cuda:{index}"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return _TIMED_OUT
    except OSError as error:
        return f"{_KILLED}: {error}"
    if trial.returncode == 0:
        return None
    if -trial.returncode in (2, 9, 15):  # SIGINT, SIGKILL and SIGTERM
        return _KILLED
    return _one_line(trial.stdout) or f"it ended with status {trial.returncode}"


def _one_line(text: str) -> str:
    return text.strip().partition("\n")[0][:300]


def _record_for(card: str) -> Path:
    identity = hashlib.sha256(f"{__version__} {torch.__version__} {_driver()} {card}".encode())
    identity.update(library_path("cuda").read_bytes())
    return cache_folder() / f"gpu-{identity.hexdigest()[:16]}.json"


def _driver() -> str:
    """Its exact release where Linux shows that, and else the CUDA version that it supports."""
    with suppress(OSError):
        return Path("/proc/driver/nvidia/version").read_text(encoding="utf-8")
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return str(version.value)
