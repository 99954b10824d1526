import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import dgnn_fast
from dgnn_fast import InputError
from python_tests.serving.small_runs import (
    FUTURE,
    NETWORK,
    PAST,
    SNAPSHOTS,
    answers,
    assert_close,
    observe,
    state_of,
    trained,
)

YEAR = 365 * 86400
PLAIN = PAST[["src", "dst", "time"]]


def test_scalars_stand_for_every_row_and_times_may_come_in_any_order():
    model = trained("default")
    times = model.last_time + np.array([50, 0, 7])
    each = [model.score("u1", dst, t)[0] for dst, t in zip(["u2", "u3", "u8"], times, strict=True)]
    assert_close(model.score("u1", ["u2", "u3", "u8"], times), each)
    assert model.score([], [], []).shape == (0,)
    assert model.observe([], [], []) == 0
    with pytest.raises(InputError, match="src has 1, dst has 2"):
        model.score(["u1"], ["u2", "u3"], model.now)


def test_rows_of_one_call_are_sorted():
    ordered, shuffled = trained("paper"), trained("paper")
    rows = FUTURE.drop_duplicates("time")
    observe(ordered, rows)
    observe(shuffled, rows[::-1])
    assert_close(state_of(shuffled), state_of(ordered))


def test_features_are_not_left_out_or_stretched_in_silence():
    model = trained("paper")
    with pytest.raises(InputError, match="pass features="):
        model.observe("u1", "u2", model.now)
    with pytest.raises(InputError, match="features has 1"):
        model.observe(["u1", "u2"], "u3", model.now, [[1.0, "mail"]])
    with pytest.raises(InputError, match="label_delay="):
        model.observe("u1", "u2", model.now, [1.0, "mail"], labels="spam")


def test_late_events_are_skipped_or_clamped_and_counted():
    skipping, clamping, oracle = (trained("default") for _ in range(3))
    rows = FUTURE[10:20].copy()
    rows.iloc[:3, rows.columns.get_loc("time")] = oracle.last_time - 5
    assert observe(skipping, rows, late="skip") == 7
    assert observe(clamping, rows, late="clamp") == 10
    assert (skipping.counts["late_skipped"], clamping.counts["late_clamped"]) == (3, 3)
    observe(oracle, rows.assign(time=rows.time.clip(lower=oracle.last_time)))
    assert_close(answers(clamping), answers(oracle))
    assert not np.allclose(answers(skipping), answers(oracle))


@pytest.mark.parametrize("wild", [1_700_000_300_000, datetime(9999, 12, 31, tzinfo=UTC)])
def test_a_wild_time_is_refused_and_a_year_passes(wild):
    model = trained("history")
    with pytest.raises(InputError, match=r"row 0.*max_gap="):
        model.observe("u1", "u2", wild)
    assert model.observe("u1", "u2", model.last_time + YEAR) == 1
    assert model.observe("u1", "u2", model.last_time + 20 * YEAR, max_gap="8000d") == 1


def test_a_year_passes_in_milliseconds_too():
    model = dgnn_fast.fit(PLAIN.assign(time=PLAIN.time * 1000), model="edgebank")
    assert model.observe("u1", "u2", model.last_time + YEAR * 1000) == 1
    with pytest.raises(InputError, match="max_gap="):
        model.observe("u1", "u2", model.last_time * 1000)


def test_a_wild_time_in_the_training_data_is_refused():
    data = pd.concat([PLAIN, PLAIN[:1].assign(time=PLAIN.time.max() + 50 * YEAR)])
    with pytest.raises(InputError, match="max_gap="):
        dgnn_fast.fit(data, model="edgebank")
    assert dgnn_fast.fit(data, model="edgebank", max_gap=60 * YEAR).last_time == data.time.max()


@pytest.mark.parametrize("kind", ["default", "snapshots"])
def test_rewind_recovers_from_a_believable_wrong_time(kind):
    model, oracle, wrong = trained(kind), trained(kind), FUTURE[:1].assign(time=1_700_100_000)
    for each in (model, oracle):
        observe(each, wrong)
    with pytest.raises(InputError, match="before the newest"):
        observe(model, FUTURE)
    model.rewind(int(FUTURE.time.min()) - 1)
    observe(model, FUTURE)
    assert model.last_time == FUTURE.time.max()
    observe(oracle, FUTURE.assign(time=FUTURE.time + 1_700_100_001 - FUTURE.time.min()))
    assert_close(answers(model, model.last_time + 30), answers(oracle, oracle.last_time + 30))


def test_dates_and_large_integer_ids_stay_the_users_own():
    big = {f"u{n}": 2**62 + n for n in range(24)}
    times = pd.to_datetime(PLAIN.time, unit="s", utc=True)
    frame = pd.DataFrame({"src": PLAIN.src.map(big), "dst": PLAIN.dst.map(big), "time": times})
    model, oracle = dgnn_fast.fit(frame, model="history", epochs=1), trained("history")
    later = times.max().to_pydatetime() + timedelta(seconds=9)
    expected = oracle.score("u1", "u2", oracle.last_time + 9)
    for time in (later, later.isoformat(), later.timestamp()):
        assert_close(model.score(big["u1"], big["u2"], time), expected)
    best = oracle.recommend("u1", oracle.last_time + 9, 1)[0].node
    assert model.recommend(big["u1"], later, 1)[0].node == big[best]


def test_recommend_follows_score_where_the_model_has_one_output():
    model = trained("paper")
    others = [node for node in model.nodes if node != "u5"]
    scores = model.score("u5", others, model.now)
    best = model.recommend("u5", k=100)
    assert [node for node, _ in best] == [others[place] for place in np.argsort(-scores)]
    assert sum(score for _, score in best) == pytest.approx(1)


@pytest.mark.parametrize("options", [NETWORK, SNAPSHOTS])
def test_a_bipartite_run_offers_destinations_only(options):
    numbers = {name: PLAIN[name].str[1:].astype(int) for name in ("src", "dst")}
    frame = PLAIN.assign(src=numbers["src"], dst=numbers["dst"] % 9)
    model = dgnn_fast.fit(frame, bipartite=True, **options)
    assert {node for node, _ in model.recommend(3, k=99)} == set(range(9))
    model.observe(3, 77, model.now)
    unmet = set(range(9)) - set(frame.dst[frame.src == 3])
    assert {node for node, _ in model.recommend(3, k=99, exclude_seen=True)} == unmet
    assert 77 in dict(model.recommend(4, k=99))
    assert not np.allclose(model.embed(3), model.embed(3, side="dst"))
    assert len(model.embed(side="dst")) == 10


def test_deleted_edges_and_nodes_are_forgotten():
    model = trained("edgebank")
    src, dst = PAST.src.iloc[-1], PAST.dst.iloc[-1]
    assert model.score(src, dst, model.now)[0] > 0.99
    model.delete_edges([src, "stranger"], dst)
    assert model.score(src, dst, model.now)[0] < 0.01
    model.delete_nodes("u7", model.now)
    assert "u7" in dict(model.recommend("u6", model.last_time, 99))
    assert "u7" not in dict(model.recommend("u6", k=99))
    model.observe("u1", "u7", model.now)
    assert "u7" in dict(model.recommend("u6", k=99))


def test_node_events_and_fixed_labels():
    people = pd.DataFrame({"node": [f"u{n}" for n in range(24)], "age": np.arange(24) % 2 * 30.0})
    teams = people.assign(age=np.where(people.age > 0, "old", "young"))
    teams.columns = ["node", "label"]
    model = dgnn_fast.fit(
        PLAIN, node_features=people, node_labels=teams, task="node", **NETWORK | {"epochs": 4}
    )
    old = model.classes.index("old")
    before, vector = model.classify("u2")[0, old], model.embed("u2")
    model.update_nodes(["u2", "newcomer"], {"age": [30.0, 30.0]}, model.now)
    assert model.classify("u2")[0, old] > before
    assert not np.allclose(model.embed("u2"), vector)
    assert model.nodes[-1] == "newcomer"
    with pytest.raises(InputError, match="row 1"):
        model.update_nodes(["u3", "another"], [[1.0], ["x"]])
    assert model.nodes[-1] == "newcomer"


def test_classify_learns_the_label_and_needs_a_labelled_run():
    model = trained("edge labels")
    features = {"amount": [0.1, 9.0], "channel": ["mail", "mail"]}
    probabilities = model.classify("u1", ["u2", "u2"], model.now, features)
    spam = model.classes.index("spam")
    assert probabilities[1, spam] > probabilities[0, spam]
    assert set(model.decide(probabilities)) <= {"spam", "fine"}
    with pytest.raises(InputError, match="not trained on labels"):
        trained("default").classify("u1", "u2", model.now)
    with pytest.raises(InputError, match="no embeddings"):
        trained("history").embed("u1")


def test_readers_in_other_threads_see_only_whole_calls():
    model, oracle, time = trained("paper"), trained("paper"), int(FUTURE.time.max()) + 1
    calls = [FUTURE[start : start + 6] for start in range(0, len(FUTURE), 6)]
    states = [answers(oracle, time)]
    for rows in calls:
        observe(oracle, rows)
        states.append(answers(oracle, time))
    finished = threading.Event()

    def read():
        while not finished.is_set():
            assert np.abs(np.array(states) - answers(model, time)).max(axis=1).min() < 2e-5

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read) for _ in range(3)]
        try:
            for rows in calls:
                observe(model, rows)
        finally:
            finished.set()
        for reader in readers:
            reader.result()
    assert_close(state_of(model), state_of(oracle))
