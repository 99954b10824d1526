import runpy
import sys
from pathlib import Path

import pytest

from dgnn_fast.data.generate import demo_stream

FOLDER = Path(__file__).parents[1] / "examples"
# The last figure that each example prints must pass this; chance is 0.5.
FLOORS = {
    "tgn": 0.58,
    "own_model": 0.7,
    "add_pair_history": 0.85,
    "live_scoring": 0.7,
}


def test_every_example_is_run():
    assert {path.stem for path in FOLDER.glob("*.py")} == {*FLOORS, "common"}


@pytest.mark.parametrize("name", FLOORS)
def test_an_example_learns_on_generated_data(name, tmp_path, monkeypatch, capsys):
    if name in ("tgn", "add_pair_history"):
        pytest.importorskip("torch_geometric")
    demo_stream(events=4000).to_frame().to_csv(tmp_path / "events.csv", index=False)
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "events.csv"), "--epochs", "6"])
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert float(last_line.split()[2].rstrip(",")) > FLOORS[name]
