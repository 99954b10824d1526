import json

import pytest

from dgnn_fast.tasks.runs.store import FORMAT_VERSION
from python_tests.fixtures.make_runs import FOLDER, MODELS, answers_of


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", [*MODELS, "detector"])
def test_a_run_of_every_format_opens_and_answers_as_it_did(version, name, device):
    folder = FOLDER / f"format-{version}"
    expected = json.loads((folder / "answers.json").read_text())[name]
    found = answers_of(folder / name, str(device))
    assert found == {key: pytest.approx(values, abs=1e-3) for key, values in expected.items()}
