import json
import runpy
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

import dgnn_fast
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
    assert {path.stem for path in FOLDER.glob("*.py")} == {*FLOORS, "common", "service"}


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


@contextmanager
def service(run):
    """Gives a function that posts an event. The process ends by SIGKILL."""
    command = [sys.executable, FOLDER / "service.py", run]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:

        def post(event):
            connection = HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("POST", "/", json.dumps(event))
            return json.load(connection.getresponse())

        try:
            port = int(process.stdout.readline().split()[-1])
            yield post
        finally:
            process.kill()


def test_the_service_loses_no_event_to_a_kill(tmp_path):
    events = demo_stream(events=660)
    model = dgnn_fast.fit(events[:600], model="history", epochs=1, out=tmp_path / "run")
    frame = events[600:].to_frame()[["src", "dst"]]
    frame = frame.assign(id=range(60), t=model.last_time + frame.index - 5 * (frame.index % 4 == 3))
    sent, expected = frame.to_dict("records"), []
    for event in sent:
        row = event["src"], event["dst"], event["t"]
        expected.append(model.score(*row, late="clamp")[0])
        model.observe(*row, late="clamp")

    with service(tmp_path / "run") as post:
        answers = list(map(post, sent[:30]))
        assert "error" in post({**sent[30], "t": "soon"})
    with (tmp_path / "run.log").open("a") as log:
        log.write('{"src": ')
    with service(tmp_path / "run") as post:
        assert [post(event)["added"] for event in sent[:30]] == [0] * 30
        answers += map(post, sent[30:])
    assert [answer["score"] for answer in answers] == pytest.approx(expected, abs=1e-5)
