"""One table of events in every form that users bring it in."""

import io
import json
import sys
import tarfile

import numpy as np
import pandas as pd
import pytest

from dgnn_fast.data import NodeIds, read_events
from dgnn_fast.errors import InputError

FRAME = pd.DataFrame(
    {
        "src": ["ann", "bob", "007", "NA"],
        "dst": ["bob", "007", "NA", "ann"],
        "time": pd.date_range("2024-05-13 08:00", periods=4, freq="13h"),
        "amount": [1.5, 2.0, 1200.25, -4.0],
        "shop": ["a b", "a b", "c", "c"],
    }
)
TEXT = FRAME.to_csv(index=False)


def separated(mark):
    return lambda path: path.write_text(TEXT.replace(",", mark))


def workbook(path):
    pytest.importorskip("openpyxl")
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        pd.DataFrame(["About these payments"]).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, startrow=2, startcol=1, index=False)


def reordered(path):
    path.mkdir()
    FRAME[:2].to_csv(path / "first.csv", index=False)
    FRAME[2:].iloc[:, ::-1].rename(columns=str.upper).to_csv(path / "second.csv", index=False)


def with_other_files(path):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in {
            "a.csv": TEXT.encode(),
            "plot.JPG": b"\xff\xd8",
            "map.bin": b"\1\0",
            "people.csv": b"person,age\nann,30\n",
            "load.py": b"x",
        }.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


WRITERS = {
    "json lines": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "json array": lambda path: FRAME.to_json(path, orient="records", indent=1, date_format="iso"),
    "feather": FRAME.to_feather,
    "xlsx": workbook,
    "partitioned": lambda path: FRAME.to_parquet(path, partition_cols=["shop"]),
    **{f"separated by {mark!r}": separated(mark) for mark in ("::", "||", "^", "\x01", "¦")},
    "reordered": reordered,
    "other files": with_other_files,
    "joined exports": lambda path: path.write_text(
        FRAME[:1].to_csv(index=False) + "\ufeff" + FRAME[1:].to_csv(index=False)
    ),
    "log": lambda path: path.write_text(
        "#Version: 1\n#Fields:\t" + TEXT.replace(",", "\t") + "#End of log\n"
    ),
    "currency": lambda path: FRAME.assign(amount=["$1.50", "$2", "$1,200.25", "-$4.00"]).to_csv(
        path
    ),
    "currency after": lambda path: FRAME.assign(
        amount=["1,50 €", "2 €", "1.200,25 €", "-4 €"]
    ).to_csv(path, sep=";"),
    "mail dates": lambda path: FRAME.assign(
        time=(FRAME.time + pd.Timedelta("2h")).dt.strftime("%a, %d %b %Y %H:%M:%S +0200 (CEST)")
    ).to_csv(path),
}


def assert_same(events):
    frame = events.to_frame()
    assert frame.assign(time=frame.time.dt.tz_localize(None)).to_dict() == FRAME.to_dict()


@pytest.mark.parametrize("form", WRITERS)
def test_each_form_is_known_by_its_content(tmp_path, form):
    WRITERS[form](tmp_path / "events")
    assert_same(read_events(tmp_path / "events"))


def test_standard_input_and_a_named_separator(monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.replace(",", "_X_").encode()))
    )
    assert_same(read_events("-", separator="_X_"))


def test_a_column_that_a_file_lacks_is_gaps(tmp_path):
    FRAME[:2].drop(columns="amount").to_csv(tmp_path / "old.csv", index=False)
    FRAME[2:].to_parquet(tmp_path / "new.parquet")
    events = read_events([tmp_path / "old.csv", tmp_path / "new.parquet"])
    np.testing.assert_array_equal(events.to_frame()["amount"], [np.nan, np.nan, 1200.25, -4])
    assert "old.csv has no column amount" in events.summary


def test_json_lines_keep_digits_and_name_a_cut_line(tmp_path):
    rows = [{"from": {"id": 2**62 + n}, "to": {"id": 5}, "ts": n} for n in range(3)]
    (path := tmp_path / "log.jsonl").write_text("\n\n".join(map(json.dumps, rows)) + '\n{"from": {')
    with pytest.raises(InputError, match="line 6"):
        read_events(path)
    assert read_events(path, skip_bad_rows=True).ids.names().tolist() == [
        2**62,
        5,
        2**62 + 1,
        2**62 + 2,
    ]


def test_two_currencies_are_refused():
    with pytest.raises(InputError, match=r"row 1.*not in \$"):
        read_events(FRAME.assign(amount=["$1", "€2", "$3", "$4"]))


def test_a_row_that_looks_like_a_comment(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "src,dst,t\n# 9 Dream,a,1\n# a remark\n# 1,2,3\n% Cafe,a,4\n"
    )
    events = read_events(path)
    assert (
        events.ids.names().tolist() == ["# 9 Dream", "a", "% Cafe"]
        and "2 comments" in events.summary
    )


def test_a_header_over_columns_that_are_mostly_empty(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "Tag,Heim,Gast,A,B,C,D,E\n2024-01-01,x,y,,,,,\n2024-01-02,y,z,,,,,\n"
    )
    assert read_events(path, columns="time,src,dst").ids.names().tolist() == ["x", "y", "z"]


def test_unseen_marks_do_not_split_a_name():
    names = ["Jo Ann", "Jo\u00a0Ann", "Jo Ann\u200b", "\u200eJo\u202fAnn"]
    assert read_events({"src": names, "dst": names, "t": range(4)}).num_nodes == 1
    saved = {"bipartite": False, "text": [True, True], "ids": ["x", names[1]], "spaces": [0, 0]}
    assert NodeIds.from_state_dict(saved).lookup(names[1]).tolist() == [1]


def test_gephi_says_whether_edges_have_a_direction():
    events = read_events(FRAME.assign(Type="Undirected"))
    assert events.undirected and events.features.names == ("amount", "shop")


def test_a_table_of_node_features_for_each_side(tmp_path):
    (people := tmp_path / "people.csv").write_text("user_id:token,age:float,size\n1,30,2\n2,40,3\n")
    (things := tmp_path / "things.csv").write_text("item_id,colour,size\n2,red,7\n1,blue,8\n")
    rows = {"user_id": [1, 2], "item_id": [1, 2], "time": [1, 2]}
    first = read_events(rows, node_features=[things, people])
    for events in (first, read_events(rows, like=first)):
        found = pd.DataFrame(events.node_features.columns()).fillna(0).to_dict("list")
        assert found == {
            "colour": ["", "blue", "", "red"],
            "size": [0, 8, 0, 7],
            "age:float": [30, 0, 40, 0],
            "size_2": [2, 0, 3, 0],
        }


@pytest.mark.parametrize(("above", "name"), [("person,team\n", "team"), ("", "column 2")])
def test_a_node_tables_header_is_no_node(tmp_path, above, name):
    (path := tmp_path / "nodes.csv").write_text(above + "cy,red\nann,red\nbob,blue\n")
    assert read_events(FRAME, node_features=path).node_features.names == (name,)
