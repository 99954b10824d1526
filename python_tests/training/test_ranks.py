"""Two local processes over loopback, through the real command."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

import dgnn_fast

LAUNCH = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
COMMON = {"device": "cpu", "width": 16, "epochs": 2}
JOBS = {
    "paper": {"preset": "paper", "dropout": 0, "batch_size": 100},
    "default": {},
    "dedgcn": {"model": "dedgcn", "every": 200, "task": "embed"},
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    rng = np.random.default_rng(0)
    src = rng.integers(60, size=3000)
    rows = np.column_stack((src, (7 * src + rng.geometric(0.4, 3000)) % 60, np.arange(3000)))
    path = tmp_path_factory.mktemp("data") / "events.csv"
    np.savetxt(path, rows, "%d", ",", header="src,dst,time", comments="")
    return path


def launch(file, out, options, *flags, ranks=2):
    given = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [
        *LAUNCH,
        f"--nproc-per-node={ranks}",
        "--local-addr=127.0.0.1",
        "-m",
        "dgnn_fast",
        "train",
        file,
        "--out",
        out,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, "--json", *given, *flags], env=ENVIRONMENT, **pipes)


def result(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return json.loads(output)  # one object, so only one rank printed


@pytest.mark.parametrize("job", JOBS)
def test_two_ranks_match_one_process(file, tmp_path, job):
    options = COMMON | JOBS[job]
    shared = result(launch(file, tmp_path / "run", options))
    alone = dgnn_fast.fit(file, **options)
    if job == "default":
        assert shared["test"]["ap"] == pytest.approx(alone.metrics["test"]["ap"], abs=0.003)
    else:
        together = dgnn_fast.load(tmp_path / "run")
        assert_allclose(together.embed(range(60)), alone.embed(range(60)), atol=2e-4)


@pytest.mark.parametrize("memory", [True, False])
def test_three_ranks_match_where_one_owns_no_node_of_a_batch_and_in_a_long_tie(tmp_path, memory):
    rows = np.column_stack((*np.random.default_rng(0).integers(7, size=(2, 90)), np.arange(90)))
    rows[10:40, 2] = 10
    np.savetxt(file := tmp_path / "events.csv", rows, "%d", ",", header="src,dst,time", comments="")
    options = COMMON | JOBS["paper"] | {"batch_size": 2, "learning_rate": 1e-3}
    flags = [] if memory else ["--no-memory"]
    shared = result(launch(file, tmp_path / "run", options, *flags, ranks=3))
    alone = dgnn_fast.fit(file, memory=memory, **options)
    assert_allclose(dgnn_fast.load(tmp_path / "run").embed(), alone.embed(), atol=2e-4)
    curves = (metrics["curves"]["dgnn-mn"] for metrics in (shared, alone.metrics))
    for got, wanted in zip(*curves, strict=True):
        for name in ("loss", "validation"):
            assert got[name] == pytest.approx(wanted[name], abs=1e-4)


def test_a_dead_rank_ends_the_job_and_resume_finishes_it(file, tmp_path):
    options = COMMON | JOBS["paper"] | {"dropout": 0.1, "epochs": 25, "patience": 25}
    process, out = launch(file, tmp_path / "broken", options), tmp_path / "broken"
    while process.poll() is None and not list(out.glob("**/*dgnn-mn*")):
        time.sleep(0.01)
    psutil.Process(process.pid).children()[-1].kill()
    process.communicate(timeout=120)
    assert process.returncode != 0

    resumed = result(launch(file, out, options, "--resume"))
    unbroken = result(launch(file, tmp_path / "unbroken", options))
    assert (resumed["test"], resumed["curves"]) == (unbroken["test"], unbroken["curves"])
