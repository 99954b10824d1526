"""Later input converts to a run's ids, clock and features without loss, or is refused."""

import json
from dataclasses import replace

import numpy as np
import pytest

from dgnn_fast.data import read_events, read_pairs
from dgnn_fast.errors import InputError

NAMED = "who,whom,at,amount,kind,label\n007,b,13/01/2024,1.5,x,yes\nb,c,14/01/2024,2,y,no\n"
NAMES = {"src": "who", "dst": "whom", "timezone": "Europe/Paris"}
UNIX = "1 2 1700000000\n2 3 1700000060\n"


@pytest.fixture
def read(tmp_path):
    def read(content, reader=read_events, name="events.csv", **options):
        (tmp_path / name).write_text(content)
        result = reader(tmp_path / name, **options)
        if reader is read_pairs:
            return result
        return replace(result, options=json.loads(json.dumps(result.options)))

    return read


@pytest.mark.parametrize(
    "content",
    [
        "who,whom,at,amount,kind,label\n7,007,01/02/2024,3,5,yes\n",
        "7,007,01/02/2024,3,5,yes\n",
        "kind,label,dst,src,amount,time\n5,yes,007,7,3,2024-01-31T23:00Z\n",
        "src,dst,time,amount,kind,label\n7,007,1706742000,3,5,yes\n",
    ],
)
def test_a_run_keeps_its_names_format_zone_and_classes(read, content):
    first = read(NAMED, **NAMES)
    later = read(content, like=first)
    assert later.ids.names().tolist() == ["007", "b", "c", "7"] and first.num_nodes == 3
    assert (later.src[0], later.dst[0], later.time[0]) == (3, 0, 19 * 86400)
    assert "with 1 new nodes" in later.summary
    assert (later.classes, later.labels.tolist()) == (("no", "yes"), [1])
    assert {k: v.tolist() for k, v in later.features.columns().items()} == {
        "amount": [3],
        "kind": ["5"],
    }


@pytest.mark.parametrize(
    ("first", "later", "options", "message"),
    [
        (UNIX, "1 007 1700000100\n", {}, "line 1.*'007' is text"),
        (UNIX, "1 2 1700000100000\n", {}, "--time-unit"),
        (UNIX, "1 2 1700000100\n", {"bipartite": True}, "--bipartite differs"),
        ("src,dst,t\n1,2,01/01/2024\n", "src,dst,t\n1,2,02/03/2024\n", {}, "--time-format"),
        ("src,dst,t\n1,2,5\n", "src,dst,t\n1,2,2024-01-01\n", {}, "plain numbers"),
        ("src,dst,t\n1,2,13/01/2024\n", "src,dst,t\n1,2,01/14/2024\n", {}, "line 2.*not a date"),
        (
            "src,dst,t\n1,2,2024-01-01T00:00+02:00\n",
            "src,dst,t\n1,2,2024-01-02\n",
            {},
            "--timezone",
        ),
        (
            "src,dst,t,x\n1,2,5,0.5\n",
            "src,dst,t,z\n1,2,6,1\n",
            {},
            r"needs the feature columns \[x",
        ),
        ("src,dst,t,x\n1,2,5,0.5\n", "src,dst,t,x\n1,2,6,big\n", {}, "line 2.*not a number"),
    ],
)
@pytest.mark.usefixtures("flags_in_errors")
def test_what_would_lose_something_is_refused(read, first, later, options, message):
    earlier = read(first)
    with pytest.raises(InputError, match=message):
        read(later, like=earlier, **options)


def test_times_convert_between_units_and_dates(read):
    first = read(UNIX)
    assert read("1 2 1700000100500\n", like=first, time_unit="ms").time.tolist() == [100.5]
    assert read("1,2,2023-11-14T22:15:00Z\n", like=first).time.tolist() == [100]


def test_a_short_later_file_takes_its_roles_from_the_run(read):
    first = read("20 1 2 3\n40 2 1 5\n", columns="time,src,dst,weight")
    later = read("60 70 80 1\n", like=first)
    assert later.to_frame().to_numpy().tolist() == [[70, 80, 60, 1]]


@pytest.mark.parametrize("options", [{}, {"columns": "src,dst,time,weight,feature,feature"}])
def test_bare_columns_get_the_runs_features(read, options):
    order = "w,x,z" if options else "z,w,x"
    first = read("src,dst,t,w,x,z\n1,2,1700000000,4,5,6\n", features=order)
    columns = read("1,2,1700000009,7,8,9\n", like=first, **options).features.columns()
    assert list(columns) == order.split(",") and columns == {"w": 7, "x": 8, "z": 9}


def test_features_may_be_renamed_or_left_as_gaps(read):
    first = read("src,dst,t,x\n1,2,5,0.5\n")
    assert read("src,dst,t,z\n1,2,6,4\n", like=first, features="z").features.columns() == {"x": 4}
    assert np.isnan(read("src,dst,t\n1,2,6\n", like=first, features="").features.load()[0]).all()


@pytest.mark.parametrize("content", ["", "who,whom,at,amount,kind,label\n"])
def test_later_input_may_be_empty(read, content):
    later = read(content, like=read(NAMED, **NAMES))
    assert (len(later), later.num_nodes, later.features.shape) == (0, 3, (0, 2))


@pytest.mark.parametrize(("content", "count"), [("2 3\n", 1), ("", 0)])
def test_the_next_snapshot_file(read, content, count):
    first = read("1 2\n", name="2024-01-01.txt")
    later = read(content, name="2024-01-03.txt", like=first)
    assert (len(later), later.snapshot_times.tolist()) == (count, [2 * 86400])


@pytest.mark.parametrize(
    ("content", "offsets"),
    [
        ("c,007\n9,b\n", None),
        ("whom,who\n007,c\nb,9\n", None),
        ("source,target,note\nc,007,x\n9,b,y\n", None),
        ("src,dst,time\nc,007,02/02/2024\n9,b,01/02/2024\n", [20 * 86400, 19 * 86400]),
        ("c,007,2024-02-02\n9,b,2024-02-01\n", [20 * 86400, 19 * 86400]),
    ],
)
def test_pairs_keep_their_order_and_need_no_time(read, content, offsets):
    first = read(NAMED, **NAMES)
    pairs = read(content, read_pairs, like=first)
    assert (pairs.src.tolist(), pairs.dst.tolist()) == (["c", "9"], ["007", "b"])
    assert (
        pairs.time is None
        if offsets is None
        else first.clock.offsets(pairs.time).tolist() == offsets
    )
