"""Late labels, scoring a file, asking ahead, cuts and reasons, on simulated payments."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import dgnn_fast
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.labels import history
from dgnn_fast.serving import deduplication
from python_tests.serving.small_runs import FUTURE, PAST, answers, assert_close, observe, trained

CUT, DAY = 7000, 86400
LABEL_KINDS = ["edge labels", "snapshot labels"]


@cache
def payments():
    """A payment is risky if it is large for its payer, or if that payer has long been idle."""
    rng, count = np.random.default_rng(0), 9000
    payer, time = rng.integers(200, size=count), 1_700_000_000 + 60 * np.arange(count)
    frame = pd.DataFrame({"src": payer, "dst": rng.integers(200, 260, count), "time": time})
    large = rng.random(count) < 0.04
    frame["amount"] = rng.lognormal(3, 0.7, 200)[payer] * rng.normal(1 + 3 * large, 0.1)
    idle = frame.groupby("src").time.diff() > 36_000
    return frame.assign(label=(rng.random(count) < 0.01 + 0.8 * (large | idle)).astype(int))


@cache
def payment_model(**options):
    return dgnn_fast.fit(payments()[:CUT], model="history", task="edge", epochs=4, **options)


def asked(rows):
    return rows.src, rows.dst, rows.time, rows[["amount"]]


@pytest.mark.parametrize("kind", LABEL_KINDS)
def test_late_and_corrected_labels_count_as_prompt_ones(kind, tmp_path):
    prompt, late = trained(kind), trained(kind)
    observe(prompt, FUTURE)
    observe(late, FUTURE.assign(label=None))
    later = prompt.now + 100
    assert np.abs(answers(late, later) - answers(prompt, later)).max() > 1e-4
    late.save(tmp_path)
    late = dgnn_fast.load(tmp_path)
    wrong = pd.concat([PAST[-40:], FUTURE[::2]]).assign(label="spam")
    changed = (PAST[-40:].label != "spam").sum()
    assert late.update(wrong).labels_added == changed + len(FUTURE[::2])
    result = late.update(pd.concat([PAST, FUTURE]))
    assert (result.added, result.already_seen) == (0, len(PAST) + len(FUTURE))
    assert_close(answers(late, later), answers(prompt, later))
    assert (
        late.update(FUTURE).labels_added == late.update(FUTURE.assign(label=None)).labels_added == 0
    )


def test_events_whose_labels_are_not_due_are_remembered_past_the_bound(monkeypatch, caplog):
    monkeypatch.setattr(history, "RELABELLED_EVENTS", 20)
    monkeypatch.setattr(deduplication, "REMEMBERED_EVENTS", 20)
    monkeypatch.setattr(deduplication, "EVENTS_PER_BLOCK", 10)
    rows = payments()[:2000]
    model = dgnn_fast.fit(rows[:1000], model="history", task="edge", epochs=1, label_delay="2h")
    model.update(rows[1000:].assign(label=None))
    assert 120 + 20 <= model.update(rows).labels_added < 300
    assert "too old" in caplog.text


@pytest.mark.parametrize("kind", LABEL_KINDS)
def test_a_file_is_classified_as_if_each_row_were_asked_and_then_observed(kind):
    model = trained(kind)
    before, found = answers(model), model.classify_events(model.read(FUTURE))
    assert_close(answers(model), before)
    for place in range(len(FUTURE)):
        row = FUTURE[place : place + 1]
        assert_close(model.classify(row.src, row.dst, row.time, row)[0], found[place])
        observe(model, row)


def test_classifying_the_training_file_repeats_the_test():
    model, rows = payment_model(refit=False), payments()[:CUT]
    scores, truth = model.classify_events(model.read(rows))[-1050:, 1], rows.label[-1050:]
    test = model.metrics["test"]
    assert test["ap_class"] == "1" and test["ap"] > 0.7
    assert average_precision_score(truth, scores) == pytest.approx(test["ap"])
    assert np.sum(model.metrics["confusion"]["counts"], axis=1).tolist() == [*np.bincount(truth)]


@pytest.mark.parametrize("days", [0, 30])
def test_rows_ahead_of_the_state_stay_calibrated(days):
    rows = payments()[CUT + 200 :]
    chance = payment_model().classify(*asked(rows.assign(time=rows.time + days * DAY)))[:, 1]
    assert chance.mean() == pytest.approx(rows.label.mean(), rel=0.35)
    assert rows.label[chance > 0.5].mean() > 0.65 and roc_auc_score(rows.label, chance) > 0.65


def test_a_cut_gives_about_the_wanted_precision_or_recall():
    precise = payment_model(min_precision=0.8).metrics["test"]
    thorough = payment_model(min_recall=0.97).metrics["test"]
    assert precise["precision"] > 0.72 and thorough["recall"] > 0.93
    assert thorough["precision"] < 0.5 and precise["recall"] < thorough["recall"]


def test_the_first_reason_for_a_large_payment_is_its_size_for_that_payer():
    model, rows = copy.deepcopy(payment_model()), payments()[CUT - 20 : CUT]
    rows = rows[rows.label == 0].assign(time=model.now)
    rows = rows.assign(amount=4 * rows.amount)
    flagged = model.decide(model.classify(*asked(rows))) == 1
    firsts = [reasons[0] for reasons in model.explain(*asked(rows[flagged]), top=2)]
    assert len(firsts) > 10 and min(reason.effect for reason in firsts) > 0
    assert {reason.input for reason in firsts} == {"amount against the source's usual"}


@pytest.mark.parametrize("kind", LABEL_KINDS)
def test_every_input_has_a_name(kind):
    model = trained(kind)
    reasons = model.explain(FUTURE.src, FUTURE.dst, FUTURE.time, FUTURE, top=500)[0]
    assert {"amount", "channel", "this pair's latest label"} <= {name for name, _ in reasons}


@pytest.mark.parametrize(
    "verdict",
    [
        lambda label: np.where(label, "chargeback", "settled"),
        lambda label: np.where(label, np.arange(len(label)) % 89 + 1.5, np.nan),
        lambda label: label * (np.arange(len(label)) % 89 + 1.5),
    ],
)
def test_a_column_that_gives_the_label_away_is_used_only_if_named(verdict):
    rows = payments()[:1500].assign(verdict=lambda rows: verdict(rows.label))
    options = {"model": "history", "task": "edge", "epochs": 2}
    with pytest.raises(InputError, match=r"'verdict' alone.*features='amount'.*'amount,verdict'"):
        dgnn_fast.fit(rows, **options)
    assert dgnn_fast.fit(rows, features="amount,verdict", **options).metrics["test"]["auc"] > 0.99
