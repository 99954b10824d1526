"""Runs the Python and shell blocks of each page, in order, in a folder that holds messages.csv."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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
def test_snippets_run(page, tmp_path):
    rng = np.random.default_rng(0)
    src = rng.integers(60, size=2000)
    dst = (7 * src + rng.geometric(0.4, 2000)) % 60
    rows = np.column_stack((src, dst, 1_700_000_000 + 1800 * np.arange(2000)))
    np.savetxt(tmp_path / "messages.csv", rows, "%d", ",", header="src,dst,time", comments="")
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    script = RUNNER.format(blocks=blocks_of(page))
    environment = {**os.environ, "PATH": path}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
