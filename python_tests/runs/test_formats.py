import json

import pytest

from dgnn_fast.runs.store import FORMAT_VERSION
from python_tests.fixtures.make_runs import FOLDER, MODELS, answers_of

RUNS = sorted(path.parent for path in FOLDER.glob("format-*/*/run.json"))


def test_every_model_has_a_run_in_the_current_format():
    current = {run.name for run in RUNS if run.parent.name == f"format-{FORMAT_VERSION}"}
    assert current == {*MODELS, "detector"}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_run_of_every_format_opens_and_answers_as_it_did(run, device):
    expected = json.loads((run.parent / "answers.json").read_text())[run.name]
    found = answers_of(run, str(device))
    assert found == {key: pytest.approx(values, abs=1e-3) for key, values in expected.items()}
