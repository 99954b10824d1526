"""Input that invites a wrong guess is read rightly, or refused once with options that work."""

import logging
import shlex
import sys

import numpy as np
import pandas as pd
import pytest

from dgnn_fast import cli
from dgnn_fast.data import read_events, read_pairs
from dgnn_fast.data.read.options import Doubt
from dgnn_fast.errors import InputError

COUNT = 400
RNG = np.random.default_rng(1)
A, B = RNG.integers(20, size=(2, COUNT))
UNIX = 1_650_000_000 + 900 * np.arange(COUNT)
DATES = pd.to_datetime(UNIX, unit="s")
SHUFFLE = RNG.permutation(COUNT)
BIRTHDAYS = (pd.Timestamp("1980-01-01") + pd.to_timedelta(331 * (A * 7 % 20), "D")).astype(str)


@pytest.fixture
def write(tmp_path):
    def write(content, name="events.csv", **csv):
        text = (
            content
            if isinstance(content, str)
            else pd.DataFrame(content).to_csv(index=False, **csv)
        )
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def answer(source, **options):
    """The events under the options that the one refusal names, and those options."""
    with pytest.raises(Doubt) as refusal:
        read_events(source, **options)
    return read_events(source, **options, **refusal.value.likely), refusal.value.likely


@pytest.mark.parametrize(
    ("columns", "time"),
    [
        ({"member_since": BIRTHDAYS, "call_time": UNIX}, "call_time"),
        ({"member_since": BIRTHDAYS, "call_time": UNIX[SHUFFLE]}, "call_time"),
        ({"birth_date": BIRTHDAYS[SHUFFLE], "seen": UNIX}, "seen"),
        ({"wait_time": SHUFFLE, "began": UNIX}, "began"),
        ({"day": DATES.day_of_week, "logged": UNIX}, "logged"),
        ({"date": DATES.date, "event_time": UNIX}, "event_time"),
        ({"updated_at": UNIX + SHUFFLE * 999, "timestamp": UNIX}, "timestamp"),
    ],
)
def test_the_time_is_the_events_own(write, columns, time):
    assert read_events(write({"src": A, "dst": B, **columns})).options["time"] == time


@pytest.mark.parametrize(
    "columns",
    [
        {"member_since": BIRTHDAYS},
        {"wait_time": SHUFFLE},
        {"day": DATES.day[SHUFFLE]},
        {"tick": 7 * np.arange(COUNT), "founded": BIRTHDAYS[SHUFFLE]},
        {"time": SHUFFLE, "date": DATES.date},
    ],
)
def test_a_time_in_doubt_is_asked_for(write, columns):
    assert answer(write({"src": A, "dst": B, **columns}))[1].keys() == {"time"}


def test_a_date_in_parts(write):
    parts = {part: getattr(DATES, part) for part in ("day", "month", "year", "hour", "minute")}
    path = write({"src": A, "dst": B, **parts})
    events, _ = answer(path)
    assert np.array_equal(events.times(), DATES.floor("min")) and not events.features.names
    assert np.array_equal(read_events(path, like=events).time, events.time)


@pytest.mark.parametrize(
    ("columns", "roles"),
    [
        ([UNIX, A, np.array(["R", "W"])[B % 2], B + 100], "time,src,label,dst"),
        ([UNIX, [f"req{n}" for n in SHUFFLE], A, B], "time,_,src,dst"),
        ([np.arange(COUNT), A, B, UNIX], "_,src,dst,time"),
    ],
)
def test_an_end_is_neither_a_letter_nor_unique(write, columns, roles):
    events, needed = answer(write(dict(enumerate(columns)), header=False))
    assert needed == {"columns": roles}
    assert np.array_equal(events.ids.names(events.src), A)


def test_names_that_the_values_contradict(write):
    channel = np.array(["ad", "mail"])[A % 2]
    columns = {"source": channel, "target": B % 2, "user": A, "item": B, "time": UNIX}
    assert answer(write(columns))[1] == {"src": "user", "dst": "item"}


@pytest.mark.parametrize("names", ["src dst", "guest_id hotel_id", ""])
def test_ids_that_only_overlap_are_asked_about(write, names):
    users, items = RNG.integers(200, size=COUNT), A
    columns = dict(zip([*(names or "a b").split(), "time"], (users, items, UNIX), strict=True))
    path = write(columns, header=bool(names))
    events, needed = answer(path)
    assert needed["bipartite"] and events.num_nodes == len(set(users)) + len(set(items))
    one_space = read_events(path, **needed | {"bipartite": False})
    assert one_space.num_nodes == len({*users, *items})


def test_replies_show_one_id_space_whatever_the_names():
    staff, clients = RNG.integers(60, size=2000), RNG.integers(60, 120, size=2000)
    listeners = RNG.integers(120, 400, size=2000)
    src, dst = np.r_[staff, clients, staff], np.r_[clients, staff, listeners]
    assert not read_events({"src": src, "dst": dst, "time": range(6000)}).bipartite
    assert answer({"user": src, "page": dst, "time": range(6000)})[1] == {"bipartite": False}


def test_a_frame_reads_back_as_it_was(tmp_path):
    columns = {"user": A, "item": B, "time": UNIX * 1000, "shop": A % 3}
    events = read_events(columns, undirected=True, time_unit="ms", categories="shop")
    events.to_frame().to_parquet(tmp_path / "frame.parquet")
    for source in (events.to_frame(), tmp_path / "frame.parquet"):
        assert read_events(source).fingerprint() == events.fingerprint()


@pytest.mark.parametrize("pattern", ["{}, {}", "{};{};", "['{}', '{}']", "{} {}"])
def test_a_list_of_destinations_is_an_event_for_each(write, pattern):
    lists = [pattern.format(f"p{b}", f"p{(b + 1) % 20}") for b in B]
    columns = {"message_id": SHUFFLE, "from": [f"p{a}" for a in A], "to": lists, "time": UNIX}
    events, _ = answer(write(columns | {"size": SHUFFLE / 2}))
    frame = events.to_frame()
    assert frame["dst"].tolist() == [f"p{n % 20}" for b in B for n in (b, b + 1)]
    assert np.array_equal(frame["size"], np.repeat(SHUFFLE / 2, 2))


def test_a_comma_in_a_name_is_no_list(write):
    columns = {"user": A, "book": [f"Title {b}, The" for b in B], "time": UNIX}
    assert read_events(write(columns)).num_nodes == 40


@pytest.mark.parametrize(
    "line",
    [
        "1,,1650000000,2",
        "1,2,0,2",
        "1,2,16500,2",
        "1,2,1650000000000,2",
        "1,2,soon,2",
        "1,2",
        "1,2,1650000000,lots",
    ],
)
def test_a_few_bad_rows_are_named_and_can_be_left_out(write, line, caplog):
    clean = write({"src": A, "dst": B, "time": UNIX, "x": A / 4})
    lines, expected = clean.read_text().splitlines(), read_events(clean).fingerprint()
    path = write("\n".join([*lines[:9], line, *lines[9:], line]))
    with pytest.raises(Doubt, match=r"line 10\b.*2 of 402 rows"):
        read_events(path)
    with caplog.at_level(logging.WARNING):
        events = read_events(path, skip_bad_rows=True)
    assert events.fingerprint() == expected
    assert (
        "left out: 2 (the first: events.csv, line 10" in events.summary and "line 10" in caplog.text
    )


def test_most_rows_are_never_left_out(write):
    with pytest.raises(InputError, match="line 2"):
        read_events(write("src,dst,time\n1,,5\n2,,6\n1,2,7\n"), skip_bad_rows=True)


def test_a_date_of_zero_is_a_missing_time(write):
    events, _ = answer(write({"src": A, "dst": B, "time": DATES.where(A > 0, "1970-01-01")}))
    assert len(events) == (A > 0).sum()


def test_a_cut_last_line_in_any_unit(write):
    text = "".join(f"{a} {b} {70_000 + row}\n" for row, (a, b) in enumerate(zip(A, B, strict=True)))
    assert len(answer(write(text[:-3]))[0]) == COUNT - 1


def test_thousands_points_are_no_address(write):
    rows = {"src": A, "dst": B, "x": SHUFFLE / 8, "t": [f"{t:,}".replace(",", ".") for t in UNIX]}
    assert np.array_equal(read_events(write(rows, header=False, sep="\t")).times(), UNIX)


def test_times_that_start_at_zero_are_not_strays():
    assert read_events({"src": A, "dst": B, "time": np.arange(COUNT) * 10**6}).first_time == 0


def test_one_refusal_gives_a_command_that_works(write, monkeypatch, capsys):
    guests = RNG.integers(200, size=COUNT).astype(str)
    guests[7] = ""
    days = DATES.strftime("%Y%m%d")
    command = ["inspect", str(write({"the guest": guests, "hotel": A, "date": days}))]
    for status in (2, 0):
        monkeypatch.setattr(sys, "argv", ["dgnn-fast", *command])
        with pytest.raises(SystemExit) as end:
            cli.main()
        assert end.value.code == status
        message = capsys.readouterr().err
        command = shlex.split(message.splitlines()[-1])[1:] if status else []
    assert "399 bipartite events" in message and "dates as %Y%m%d" in message


def test_no_repeated_option_is_dropped(write, capsys):
    path = str(write({"src": A, "dst": B, "time": UNIX, "x": A / 2, "z": B / 2, "w2": A / 3}))
    for flag, status, shown in (("--features", 0, "Features: x, z"), ("--time", 2, "one value")):
        with pytest.raises(SystemExit) as end:
            cli.main(["inspect", path, flag, "x", flag, "z"])
        assert end.value.code == status and shown in capsys.readouterr().err


def test_an_event_id_decides_what_is_a_repeat(write):
    rows = pd.DataFrame(
        {"payment_id": np.arange(COUNT) + 70, "src": 1, "dst": 2, "time": UNIX // 10**4}
    )
    paths = [write(rows[:250], "a.csv"), write(rows[200:], "b.csv")]
    events = read_events(paths)
    assert len(events) == COUNT == len(set(events.event_ids)) and "left out: 50" in events.summary
    assert events.event_ids.dtype == np.uint64
    assert np.array_equal(read_events(rows[200:], like=events).event_ids, events[200:].event_ids)
    without = read_events(paths, event_id="")
    assert (len(without), without.event_ids) == (COUNT + 50, None)
    assert "in an earlier file too" in without.summary


def test_the_id_of_a_basket_drops_nothing(write):
    path = write(
        {"order_id": np.arange(COUNT) // 40, "src": 99, "dst": B, "time": np.arange(COUNT) // 40}
    )
    assert (len(read_events(path)), read_events(path).event_ids) == (COUNT, None)
    with pytest.raises(InputError, match="earlier event, which differs"):
        read_events(path, event_id="order_id")


def test_a_run_without_the_later_options_reads_as_it_did(write):
    nodes = write("id,team\na,x\nb,y\n", "nodes.csv")
    path = write('id,src,dst,time\n1,a,b,5\n1,a,b,5\n2,a,"a,b",6\n')
    first = read_events(path, event_id="", dst_separator="", node_features=nodes)
    for key in ("event_id", "dst_separator", "separator", "skip_bad_rows", "named_categories"):
        del first.options[key]
    later = read_events(path, like=first)
    assert (len(later), later.node_features.names) == (3, ("column 2",))


def test_our_own_csv_reads_back(tmp_path):
    from dgnn_fast.cli.export import write_table

    ids = np.array(["+4410", "=x", "'@y", "'quoted'", "-"], dtype=object)
    events = read_events({"src": ids, "dst": ids[::-1], "time": range(5)})
    write_table(tmp_path / "scores.csv", {"src": ids, "dst": ids[::-1], "score": np.arange(5) / 9})
    assert read_pairs(tmp_path / "scores.csv", events).src.tolist() == ids.tolist()
