import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dgnn_fast
from dgnn_fast.cli import main, predict
from dgnn_fast.cli.output import ConsoleHooks
from dgnn_fast.data import generate
from python_tests.serving.small_runs import FUTURE, PAST, messages

SMALL = "--features amount,channel --width 8 --epochs 1"
TRAININGS = {
    "links": "",
    "labels": "--task edge",
    "snapshots": "--model dedgcn --every 25 --window 2 --bipartite",
}


def call(line):
    with pytest.raises(SystemExit) as stopped:
        main(line.split())
    return stopped.value.code or 0


@pytest.fixture(scope="module")
def trained_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    for name, frame in {"past": PAST, "future": FUTURE, "all": messages()}.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    FUTURE[["src", "dst"]].to_csv(folder / "pairs.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, options in TRAININGS.items():
            assert call(f"train past.csv --out {name} {SMALL} {options}") == 0
    return folder


@pytest.fixture
def run(trained_folder, tmp_path, monkeypatch, capsys):
    """Runs a command that must succeed, beside copies of the runs, and gives its output."""
    monkeypatch.chdir(shutil.copytree(trained_folder, tmp_path / "work"))

    def run(line):
        capsys.readouterr()
        assert call(line) == 0
        out = capsys.readouterr().out
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    return run


def test_help_and_the_package_import_neither_torch_nor_pandas():
    script = (
        "import atexit, runpy, sys\n"
        "atexit.register(lambda: print('heavy:', *{'torch', 'pandas'} & set(sys.modules)))\n"
        "runpy.run_module('dgnn_fast', run_name='__main__')"
    )
    root = Path(dgnn_fast.__file__).parents[1]
    command = [sys.executable, "-c", script, "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root)
    assert "DATA" in done.stdout and done.stdout.endswith("heavy:\n")


def test_every_setting_is_an_option_of_train_and_a_keyword_of_fit():
    from inspect import signature

    from dgnn_fast.cli.train import train

    options, keywords = (set(signature(call).parameters) for call in (train, dgnn_fast.fit))
    assert set(vars(dgnn_fast.Settings())) <= options & keywords
    assert {"no_history", "no_memory", "no_refit"} <= options


def test_info_and_inspect(run):
    assert "cpu" in run("info --json")["backends"]
    facts = run("inspect past.csv --features amount --json")
    assert (facts["events"], facts["nodes"], facts["feature_dim"]) == (500, 24, 1)
    assert (facts["first_time"], facts["last_time"]) == (PAST.time.min(), PAST.time.max())
    assert "self-loops" in run("inspect past.csv")


def test_the_demo_learns(run, monkeypatch):
    small = generate.demo_stream(events=800, nodes=60)
    monkeypatch.setattr(generate, "demo_stream", lambda: small)
    result = run("demo --json")
    assert result["test"]["ap"] > 0.7 and len(result["recommendations"]) == 5
    assert 0.6 < result["history_alone"]["ap"] != result["test"]["ap"]


def test_the_demo_writes_its_stream_but_not_over_other_data(run, monkeypatch):
    small = generate.demo_stream(events=400, nodes=40)
    monkeypatch.setattr(generate, "demo_stream", lambda: small)
    Path("own.csv").write_text(own := "src,dst,time\na,b,1\n")
    assert call("demo --write own.csv") == 2 and Path("own.csv").read_text() == own
    run("demo --write own.csv --overwrite")
    run("demo --write own.csv")
    written = dgnn_fast.read_events("own.csv")
    assert written.clock.dates and written.first_time == small.first_time
    assert written.ids.names().tolist() == small.ids.names().tolist()
    np.testing.assert_array_equal([written.dst, written.time], [small.dst, small.time])


@pytest.mark.parametrize(
    "line",
    [
        "inspect bad.csv",
        "update links bad.csv",
        "predict labels --events bad.csv",
        "predict links --pairs bad.csv",
    ],
)
def test_rows_that_are_left_out_are_reported_once(run, capsys, line):
    FUTURE.assign(dst=[None, *FUTURE.dst[1:]]).to_csv("bad.csv", index=False)
    capsys.readouterr()
    assert call(f"{line} --skip-bad-rows") == 0
    assert capsys.readouterr().err.count("left out: 1 ") == 1


def test_progress_names_the_stage_and_its_metric(capsys):
    hooks = ConsoleHooks()
    hooks.progress("refit-tgn", 1, 3, "validation 0.9")
    hooks.progress("seed 1: classifier 2", 1, 3, "validation 0.4")
    assert capsys.readouterr().err.splitlines() == [
        "on all the data: training tgn 1/3 validation AP 0.9",
        "seed 1: learning the labels, try 2 1/3 validation loss 0.4",
    ]


def test_train_and_evaluate_agree(run):
    result = run("train past.csv --out again --model history --epochs 1 --json")
    assert {"epochs", "train_seconds", "train_events_per_s"} <= result.keys()
    assert run("evaluate again --json")["test"] == result["test"]
    assert run("evaluate again past.csv --json")["test"] == pytest.approx(result["test"])
    assert "mrr" in run("evaluate again future.csv --protocol tgb")
    assert Path("again/report.html").stat().st_size > 10_000


@pytest.mark.parametrize("name", ["links", "snapshots"])
def test_predict_gives_the_models_answers(run, name):
    model = dgnn_fast.load(name)
    listed = run(f"predict {name} --source u3 --top 4 --json")["recommendations"]
    assert [row["node"] for row in listed] == [node for node, _ in model.recommend("u3", k=4)]
    for file, time in (("pairs.csv", model.now), ("future.csv", FUTURE.time)):
        table = pd.read_csv(io.StringIO(run(f"predict {name} --pairs {file}")))
        assert table.src.tolist() == FUTURE.src.tolist()
        np.testing.assert_allclose(table.score, model.score(FUTURE.src, FUTURE.dst, time))


def test_unknown_ids_are_counted_aloud_and_our_own_csv_reads_back(run, capsys):
    pairs = pd.DataFrame({"src": "+" + PAST.src, "dst": "+" + PAST.dst, "time": PAST.time})
    model = dgnn_fast.fit(pairs, model="edgebank", out="signed")
    asked = pairs[["src", "dst"]][:4].assign(src=["u1", "u2", *pairs.src[2:4]])
    asked.to_csv("asked.csv", index=False)
    run("predict signed --pairs asked.csv --out scored.csv")
    again = run("predict signed --pairs scored.csv --json")["pairs"]
    expected = model.score(asked.src, asked.dst, model.now)
    assert [row["score"] for row in again] == pytest.approx(expected)
    predict._score(model, "asked.csv", None, {})
    assert "In 2 of 4 rows the run has not seen the src" in capsys.readouterr().err


def test_predict_adds_classes_to_the_files_own_rows_and_columns(run):
    rows = FUTURE.assign(note=[f"n{n}" for n in range(len(FUTURE))]).sample(frac=1, random_state=0)
    rows.to_csv("new.csv", index=False)
    run("predict labels --events new.csv --explain --top 1 --out found.parquet")
    model, table = dgnn_fast.load("labels"), pd.read_parquet("found.parquet")
    given = [name.replace("label", "given_label") for name in rows]
    assert list(table) == [*given, "label", "p_fine", "p_spam", "reason_1", "effect_1"]
    assert table.note.tolist() == rows.note.tolist()
    expected = model.classify_events(model.read(rows))
    table = table.iloc[np.argsort(rows.time.to_numpy(), kind="stable")]
    np.testing.assert_allclose(table.p_spam, expected[:, model.classes.index("spam")], atol=1e-6)
    assert table.label.tolist() == model.decide(expected).tolist()


@pytest.mark.parametrize("name", TRAININGS)
def test_the_same_file_twice_changes_nothing(run, name):
    assert run(f"update {name} all.csv --json")["added"] == len(FUTURE)
    files = {path: path.read_bytes() for path in Path(name).iterdir()}
    assert run(f"update {name} all.csv --json")["added"] == 0
    assert files == {path: path.read_bytes() for path in Path(name).iterdir()}
    assert dgnn_fast.load(name).last_time == FUTURE.time.max()


def test_embed_and_cluster(run):
    run("embed links --out e.csv")
    table = pd.read_csv("e.csv", index_col="node")
    np.testing.assert_allclose(table, dgnn_fast.load("links").embed(table.index), atol=1e-6)
    clusters = run("cluster links --clusters 3 --json")["clusters"]
    assert set(clusters) == set(PAST.src) and set(clusters.values()) == {0, 1, 2}
    assert {"src:u1", "dst:u1"} <= set(run("cluster snapshots --clusters 2 --json")["clusters"])
    assert "u1" in run("cluster snapshots --clusters 2 --side dst --json")["clusters"]


@pytest.mark.parametrize(
    "line, named",
    [
        ("train missing.csv --out new", "missing.csv"),
        ("train past.csv --out links", "--overwrite"),
        ("train past.csv --out new --model gcn --mails 3", "--mails"),
        ("train past.csv --out new --epochs many", "--epochs"),
        ("train past.csv --out past.csv/run", "past.csv/run"),
        ("inspect past.csv --bipartite --no-bipartite", "not both"),
        ("demo --write new", ".csv"),
        ("evaluate nowhere", "no run"),
        ("evaluate links --src a", "needs DATA"),
        ("evaluate links past.csv --protocol dyglib", "when you train"),
        ("predict links", "give one of"),
        ("predict links --pairs pairs.csv --top 3", "--top"),
        ("predict links --pairs past.csv", "before the newest"),
        ("predict links --events future.csv", "not trained on labels"),
        ("predict labels --nodes", "belong to events"),
        ("update links future.csv --late drop", "skip"),
        ("update nowhere future.csv", "no run"),
        ("embed links --out e.txt", ".parquet"),
        ("embed links --out past.csv", "--overwrite"),
        ("cluster links --clusters 25", "24"),
    ],
)
def test_a_mistake_gives_status_2_and_says_what_to_do(run, capsys, line, named):
    capsys.readouterr()
    assert call(line) == 2
    out, err = capsys.readouterr()
    assert not out and named in err and err.count("Error") == 1
    assert not Path("new").exists() and not Path("nowhere").exists()


def test_only_the_first_process_prints_or_writes(run, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("RANK", "1")
    assert run("embed links --out e.csv") == run("info") == ""
    assert not Path("e.csv").exists()
