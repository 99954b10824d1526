"""Which column is taken for what, with and without a header."""

import numpy as np
import pandas as pd
import pytest

from dgnn_fast.data import read_events
from dgnn_fast.errors import InputError

RNG = np.random.default_rng(0)
COUNT = 300
COLUMNS = {
    "i": RNG.integers(30, size=COUNT),
    "j": RNG.integers(30, size=COUNT),
    "item": RNG.integers(100, 120, size=COUNT),
    "phone": 4_000_000_000 + RNG.integers(30, size=COUNT),
    "phone2": 4_000_000_000 + RNG.integers(30, size=COUNT),
    "name": [f"n{node}" for node in RNG.integers(30, size=COUNT)],
    "name2": [f"n{node}" for node in RNG.integers(30, size=COUNT)],
    "sorted_i": np.sort(RNG.integers(30, size=COUNT)),
    "cycle": np.arange(COUNT) % 25,
    "row": np.arange(COUNT),
    "step": 20 * np.arange(COUNT),
    "shuffled": RNG.permutation(COUNT) * 20,
    "unix": 1_700_000_000 + 60 * np.arange(COUNT),
    "unix_shuffled": 1_700_000_000 + 60 * RNG.permutation(COUNT),
    "ms": 1_700_000_000_000 + 60 * np.arange(COUNT),
    "date": pd.date_range("2024-01-01", periods=COUNT, freq="h").strftime("%Y-%m-%dT%H:%M"),
    "count": RNG.integers(1, 6, size=COUNT),
    "share": RNG.random(COUNT),
    "amount": np.random.default_rng(1).random(COUNT) * 900,
    "rating": RNG.choice([-10, -1, 1, 5], size=COUNT),
    "flag": RNG.integers(2, size=COUNT),
    "kind": RNG.choice(["-", "scan"], size=COUNT),
}


def bare(tmp_path, layout, above=""):
    path = tmp_path / "edges.txt"
    frame = pd.DataFrame({name: COLUMNS[name] for name in layout.split()})
    path.write_text(above + frame.to_csv(sep=" ", header=False, index=False))
    return path


@pytest.mark.parametrize(
    ("layout", "roles"),
    [
        ("i j unix", "src dst time"),
        ("i j cycle step", "src dst weight time"),
        ("i j row", "src dst time"),
        ("i j shuffled", "src dst time"),
        ("i item step", "src dst time"),
        ("i item unix_shuffled", "src dst time"),
        ("sorted_i j unix_shuffled", "src dst time"),
        ("sorted_i j shuffled", "src dst time"),
        ("phone phone2 step", "src dst time"),
        ("phone phone2 unix_shuffled", "src dst time"),
        ("name name2 shuffled", "src dst time"),
        ("step i j", "time src dst"),
        ("row i j", "time src dst"),
        ("unix i item", "time src dst"),
        ("unix_shuffled i j", "time src dst"),
        ("unix phone phone2", "time src dst"),
        ("step name name2", "time src dst"),
        ("step i item", "time src dst"),
        ("i unix j", "src time dst"),
        ("i date j", "src time dst"),
        ("date i j count", "time src dst weight"),
        ("i j count ms", "src dst weight time"),
        ("i j share step", "src dst weight time"),
        ("i j unix share", "src dst time weight"),
        ("i j rating unix_shuffled", "src dst label time"),
        ("i j unix flag", "src dst time label"),
        ("name name2 date kind", "src dst time label"),
        ("i j unix flag share", "src dst time _ _"),
    ],
)
def test_values_show_the_roles(tmp_path, layout, roles):
    assert read_events(bare(tmp_path, layout)).options["columns"] == roles.split()


@pytest.mark.parametrize(
    "layout",
    [
        "i j count",
        "i j share",
        "i j amount",
        "shuffled i j",
        "row i j unix",
        "row i item unix",
        "i j unix ms",
    ],
)
def test_values_that_leave_doubt_ask_for_columns(tmp_path, layout):
    with pytest.raises(InputError, match="columns="):
        read_events(bare(tmp_path, layout))


def test_columns_give_roles_by_position(tmp_path):
    path = bare(tmp_path, "row step item i share flag count")
    events = read_events(path, columns="_,time,dst,src,feature,label,weight")
    frame = events.to_frame()
    for role, name in {"src": "i", "dst": "item", "time": "step", "label": "flag"}.items():
        assert np.array_equal(frame[role], COLUMNS[name])
    assert np.array_equal(events.weight, COLUMNS["count"])
    assert events.features.names == ("column 5", "weight")
    assert "unused: column 1" in events.summary


@pytest.mark.parametrize(
    ("options", "threshold"),
    [
        ({}, 0),
        ({"label_threshold": 1}, 1),
        ({"label": "rating", "label_threshold": 1}, 1),
        ({"columns": "src,dst,label,time", "label_threshold": -1}, -1),
        ({"columns": "src,dst,weight,time", "label_threshold": 0}, 0),
    ],
)
def test_a_signed_rating_is_a_label_and_never_an_input(tmp_path, options, threshold):
    events = read_events(bare(tmp_path, "i j rating unix"), **options)
    assert np.array_equal(events.labels, COLUMNS["rating"] > threshold)
    assert events.weight is None and not events.features.names


def test_konect_comments_mark_two_id_spaces(tmp_path):
    path = bare(tmp_path, "i j count shuffled", above="% bip unweighted\n% 300 30 30\n")
    assert read_events(path).num_nodes == 60
    assert read_events(path, bipartite=False).num_nodes == 30
    assert read_events(bare(tmp_path, "i j unix", above="% sym positive\n")).undirected


def test_sociopatterns_classes_become_node_labels(tmp_path):
    rows = zip(COLUMNS["step"], COLUMNS["i"], COLUMNS["j"], strict=True)
    path = tmp_path / "school.csv"
    path.write_text("".join(f"{t}\t{i}\t{j}\t{i % 3}A\t{j % 3}A\n" for t, i, j in rows))
    events = read_events(path)
    assert events.node_classes == ("0A", "1A", "2A")
    assert np.array_equal(events.node_labels, events.ids.names() % 3)


@pytest.mark.parametrize(
    ("names", "bipartite"),
    [
        ("FROM,TO,Date", False),
        ("source_node_id,target_node_id,ts", False),
        ("nameOrig,nameDest,step", False),
        ("node1,node2,t", False),
        ("user_a,user_b,sent_at", False),
        ("u,i,ts", False),
        ("USERID,ITEMID,TIMESTAMP", True),
        ("customer_id,merchant_id,event_time", True),
    ],
)
def test_usual_names_in_any_order(names, bipartite):
    src, dst, time = names.split(",")
    events = read_events(pd.DataFrame({time: [5, 6], dst: [1, 2], src: [2, 3]}))
    assert events.to_frame().to_numpy().tolist() == [[2, 1, 5], [3, 2, 6]]
    assert events.bipartite == bipartite


def test_only_features_become_features():
    frame = pd.DataFrame(
        {
            "Unnamed: 0": COLUMNS["shuffled"],
            "n": COLUMNS["row"],
            "from": COLUMNS["i"],
            "to": COLUMNS["j"],
            "timestamp": COLUMNS["unix"],
            "updated_at": COLUMNS["unix"],
            "order_id": COLUMNS["item"],
            "isFraud": COLUMNS["flag"],
            "isFlaggedFraud": COLUMNS["flag"],
            "ext_roll": COLUMNS["flag"],
            "text": [f"message {row}" for row in range(COUNT)],
            "remarks": COLUMNS["kind"],
            "amount": COLUMNS["share"],
            "channel": COLUMNS["kind"],
            "store": COLUMNS["count"],
        }
    )
    events = read_events(frame, categories="store")
    assert events.features.names == ("amount", "channel", "store")
    assert list(events.features.levels) == ["channel", "store"]
    assert np.array_equal(events.labels, COLUMNS["flag"])
    for name in ("order_id", "isFlaggedFraud", "ext_roll", "text", "remarks", "updated_at"):
        assert name in events.summary.split("unused")[1]
    assert read_events(frame, features="order_id").features.names == ("order_id",)
    assert read_events(frame, features="").features.names == ()


@pytest.mark.parametrize(
    ("cells", "classes", "labels"),
    [
        (["1", "", "0", "unknown"], (0, 1), [1, -1, 0, -1]),
        ([1.0, None, -1.0, 1.0], (-1, 1), [1, -1, 0, 1]),
        ([True, False, True, None], (0, 1), [1, 0, 1, -1]),
        (["EU", "NA", "Unknown", "-"], ("-", "EU", "NA"), [1, 2, -1, 0]),
    ],
)
def test_an_unknown_label_is_no_class(cells, classes, labels):
    events = read_events({"src": [1] * 4, "dst": [2] * 4, "time": [1, 2, 3, 4], "label": cells})
    assert (events.classes, events.labels.tolist()) == (classes, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"src": "nobody"}, "--src.*no columns named 'nobody'"),
        ({"src": "dst", "dst": "dst"}, "both src and dst"),
        ({"label": "x", "features": "x"}, "cannot be a feature"),
        ({"label": "x"}, "--label-threshold"),
        ({"label_threshold": 0}, "no label column"),
        ({"columns": "src,dst,time,_,_"}, "5 roles"),
        ({"columns": "src,src,time"}, "twice"),
        ({"columns": "src,dst,when"}, "not a role"),
        ({"columns": "src,dst,time", "time": "x"}, "give one"),
        ({"time_unit": "ms"}, "holds dates"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"source_column": "src"}, "not a reading option"),
    ],
)
@pytest.mark.usefixtures("flags_in_errors")
def test_no_option_is_ignored(options, message):
    frame = pd.DataFrame({"src": [1], "dst": [2], "time": ["2024-01-01"], "x": [0.5]})
    with pytest.raises(InputError, match=message):
        read_events(frame, **options)
