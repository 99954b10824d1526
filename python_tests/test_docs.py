"""Runs the Python and shell blocks of each page in order, and checks links and the reference."""

import os
import re
import shutil
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

import dgnn_fast
from dgnn_fast.cli.demo import write_stream
from dgnn_fast.data.generate import demo_stream
from python_tests.test_docstrings import GENERATORS, PUBLIC

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Python blocks share their names, and a shell block runs between them in the same folder.
RUNNER = """
import subprocess
names = {{"__name__": "__main__"}}
for language, code in {blocks!r}:
    if language == "python":
        exec(code, names)
    else:
        subprocess.run(["bash", "-euc", code], check=True)
"""


def blocks_of(page):
    return re.findall(r"^```(python|bash)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, request):
    if page.name == "tutorial.md":
        shutil.copy(request.getfixturevalue("data_dir") / "CollegeMsg.txt", tmp_path)
    elif page.name != "README.md":  # That one starts from an empty folder.
        write_stream(demo_stream(), tmp_path / "messages.csv")
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    script = RUNNER.format(blocks=blocks_of(page))
    environment = {**os.environ, "PATH": path}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    text = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))
    names = re.findall(r"^::: dgnn_fast\.(\S+)", text, re.M)
    listed = {reduce(getattr, name.split("."), dgnn_fast) for name in names}
    assert {*PUBLIC, *GENERATORS} - listed == set()
