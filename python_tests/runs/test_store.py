import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from dgnn_fast.errors import InputError
from dgnn_fast.runs import store
from dgnn_fast.runs.archive import read_archive, write_archive
from dgnn_fast.runs.checkpoints import CheckpointHooks
from dgnn_fast.runs.store import Run, RunFolder
from dgnn_fast.runtime.hooks import Hooks


def numbered(number):
    return Run("stream", {"seed": 0}, {"number": number}, {"values": np.full(500, number)})


def number_in(path):
    run = RunFolder(path).load()
    assert (run.state["values"] == run.metrics["number"]).all()
    return run.metrics["number"]


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path / "run")
    folder.save(numbered(1))
    return folder


def test_an_archive_keeps_types_views_and_keys(tmp_path):
    base = torch.arange(12.0).view(3, 4)
    tensors = [base, base.t(), base[1], base.bfloat16(), torch.tensor(True), torch.empty(0, 3)]
    arrays = [np.array([2**64 - 1], np.uint64), np.arange(6.0)[::2], np.array(7)]
    plain = {3: (1, -np.inf, None), "a.b": [2**100, "é", {"dict": 1}], "n": np.float32(0.5)}
    write_archive(tmp_path / "a", {"tensors": tensors, "arrays": arrays, "plain": plain})
    found = read_archive(tmp_path / "a")
    torch.testing.assert_close(found["tensors"], tensors, rtol=0, atol=0)
    for actual, expected in zip(found["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert found["plain"] == plain


def test_the_folder_holds_a_whole_run_at_every_step_of_a_save(folder, tmp_path, monkeypatch):
    """A copy of the folder before each step is what a kill at that moment would leave."""
    copies = []

    def after_copying(action):
        def step(*arguments, **keywords):
            copies.append(shutil.copytree(folder.path, tmp_path / str(len(copies))))
            return action(*arguments, **keywords)

        return step

    with monkeypatch.context() as patch:
        for name in ("write_bytes", "replace", "unlink"):
            patch.setattr(Path, name, after_copying(getattr(Path, name)))
        folder.save(numbered(2))
    numbers = [number_in(copy) for copy in copies]
    assert numbers == sorted(numbers) and set(numbers) == {1, 2}
    for copy in copies:
        with (killed := RunFolder(copy)).editing():
            killed.save(numbered(3))
        assert len(list(copy.iterdir())) == len(list(folder.path.iterdir())) == 5
        assert json.loads((copy / "metrics.json").read_text()) == {"number": 3}


@pytest.mark.parametrize(
    "owner, name", [(store, "write_archive"), (Path, "write_bytes"), (os, "fsync")]
)
def test_a_full_disk_leaves_the_last_run(folder, monkeypatch, owner, name):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = sorted(folder.path.iterdir())
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space"):
        patch.setattr(owner, name, full)
        folder.save(numbered(2))
    assert number_in(folder.path) == 1 and sorted(folder.path.iterdir()) == before
    folder.save(numbered(2))


def test_nothing_is_replaced_unasked(folder, tmp_path):
    with pytest.raises(InputError, match="already holds a run"):
        RunFolder(folder.path).save(numbered(2))
    notes = tmp_path / "notes" / "mine.txt"
    notes.parent.mkdir()
    notes.write_text("keep")
    with pytest.raises(InputError, match="not empty"):
        RunFolder(notes.parent).save(numbered(2))
    with pytest.raises(InputError, match="is a file"):
        RunFolder(notes).save(numbered(2), overwrite=True)
    assert list(notes.parent.iterdir()) == [notes]
    RunFolder(notes.parent).save(numbered(2), overwrite=True)
    assert notes.read_text() == "keep"


USER_FILES = [
    "settings.json",
    "report.html",
    ".tmpbackup",
    "state-0123456789abcdef.safetensors",
    ".0123456789abcdef-notes",
    *(f"checkpoints/{name}" for name in ("head.safetensors", "job.json", "partial")),
]


@pytest.mark.parametrize("held_a_run", [False, True])
def test_training_and_saving_leave_the_users_files(tmp_path, held_a_run):
    folder = RunFolder(tmp_path)
    if held_a_run:
        folder.save(numbered(1), files={"report.html": "ours"})
    (tmp_path / "checkpoints").mkdir()
    for name in USER_FILES:
        (tmp_path / name).write_text("mine")
    assert not folder.unfinished
    for number in (2, 3):
        with folder.claimed(resume=False, overwrite=True):
            CheckpointHooks(folder, {}, Hooks(), resume=False, writer=True).discard_if_empty()
            hooks = CheckpointHooks(folder, {}, Hooks(), resume=False, writer=True)
            hooks.save_checkpoint("head", {})
            assert folder.unfinished
            folder.save(numbered(number), files={"report.html": "ours"}, overwrite=True)
    assert [(tmp_path / name).read_text() for name in USER_FILES] == ["mine"] * len(USER_FILES)
    assert number_in(tmp_path) == 3 and len(list((tmp_path / "checkpoints").iterdir())) == 3
    assert json.loads((tmp_path / "metrics.json").read_text()) == {"number": 3}


@pytest.mark.parametrize("name", ["run.json", ".lock"])
def test_a_users_file_under_a_needed_name_is_refused(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match="not ours"):
        RunFolder(tmp_path).save(numbered(1), overwrite=True)
    with (
        pytest.raises(InputError, match="not ours"),
        RunFolder(tmp_path).claimed(resume=False, overwrite=True),
    ):
        pass
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_run_without_checksums_still_gets_new_copies(folder):
    manifest = json.loads((folder.path / "run.json").read_text())
    del manifest["files"]
    (folder.path / "run.json").write_text(json.dumps(manifest))
    folder.save(numbered(2))
    assert json.loads((folder.path / "metrics.json").read_text()) == {"number": 2}


def test_a_stale_writer_is_refused(folder):
    other = RunFolder(folder.path)
    other.load()
    other.save(numbered(2))
    with pytest.raises(InputError, match="another writer"):
        folder.save(numbered(3))
    assert number_in(folder.path) == 2


def test_concurrent_edits_all_land_while_others_read(folder):
    def add_one(_):
        with (mine := RunFolder(folder.path)).editing() as run:
            mine.save(numbered(run.metrics["number"] + 1))
        return [number_in(folder.path) for _ in range(10)]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add_one, range(6)))
    assert number_in(folder.path) == 7


def test_a_training_keeps_a_second_one_out(tmp_path):
    claim = {"resume": False, "overwrite": True}
    with RunFolder(tmp_path / "run").claimed(**claim):
        second = RunFolder(tmp_path / "run").claimed(**claim)
        with pytest.raises(InputError, match="another process"), second:
            pass
    assert not (tmp_path / "run").exists()


DAMAGE = {
    "flipped": lambda data: data[:-300] + bytes([data[-300] ^ 1]) + data[-299:],
    "cut short": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
}


@pytest.mark.parametrize("pattern", ["state-*", "run.json"])
@pytest.mark.parametrize("damage", [*DAMAGE, "deleted"])
def test_damage_gets_a_clear_error(folder, pattern, damage):
    (path,) = folder.path.glob(pattern)
    if damage == "deleted":
        path.unlink()
    elif (pattern, damage) == ("run.json", "flipped"):
        path.write_text(path.read_text().replace("revision", "revisiom"))
    else:
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        RunFolder(folder.path).load()


def test_a_newer_format_is_refused(folder):
    path = folder.path / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="upgrade"):
        RunFolder(folder.path).load()
