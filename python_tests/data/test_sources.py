"""Published layouts, folders, archives, typed sources, downloads, and the real data sets."""

import functools
import gzip
import http.server
import io
import mmap
import subprocess
import sys
import tarfile
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest

from dgnn_fast.data import generate, read_events, spool
from dgnn_fast.data.read import files
from dgnn_fast.errors import InputError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DGNN_FAST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def pack(tmp_path, form, members):
    members = {k: v if isinstance(v, bytes) else v.encode() for k, v in members.items()}
    path = tmp_path / f"data.{form}"
    if form == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    elif form == "tar.gz":
        with tarfile.open(path, "w:gz") as archive:
            for name, content in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    else:
        path.mkdir()
        for name, content in members.items():
            (path / name).write_bytes(content)
    return path


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


FORMS = pytest.mark.parametrize("form", ["folder", "zip", "tar.gz"])
DGB = {
    "ml_toy.csv": ",u,i,ts,label,idx\n0,3,1,9.0,0.0,1\n1,1,2,5.0,1.0,2\n",
    "ml_toy.npy": npy(np.array([[0.0, 0], [1, 10], [2, 20]])),
    "ml_toy_node.npy": npy(np.asfortranarray([[0.0, 0], [1, -1], [2, -2], [3, -3]])),
    "toy.csv": "the raw file",
}


@FORMS
def test_dgb_rows_follow_idx_and_ids(tmp_path, form):
    events = read_events(pack(tmp_path, form, DGB))
    assert events.features.load()[0].tolist() == [[2, 20], [1, 10]]
    assert events.node_features.load()[0][:, 0].tolist() == events.ids.names().tolist() == [1, 2, 3]
    assert events.labels.tolist() == [1, 0]


@pytest.mark.parametrize("form", ["folder", "zip"])
def test_large_feature_arrays_are_memory_mapped(tmp_path, monkeypatch, cache, form):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1)
    path = pack(tmp_path, form, DGB | {"ml_toy.npy": npy(np.ones((3, 200_000)))})
    owner = read_events(path / "ml_toy.csv" if form == "folder" else path).features.numbers
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner, mmap.mmap)
    assert not list(cache.glob("*"))


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.zeros((2, 2)), "line 3.*no row"), (np.array([None] * 3), "not a .npy matrix")],
)
def test_dgb_features_that_do_not_fit(tmp_path, array, message):
    with pytest.raises(InputError, match=message):
        read_events(pack(tmp_path, "zip", DGB | {"ml_toy.npy": npy(array)}))


@pytest.mark.parametrize("width", [1, 3, 172])
def test_jodie_rows_are_wider_than_the_header(tmp_path, width):
    values = np.random.default_rng(0).normal(size=(3, width)).round(3)
    header = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n"
    starts = ["0,0,0.0,0,", "1,1,36.0,1,", "1,0,77.0,0,"]
    rows = [start + ",".join(map(str, row)) for start, row in zip(starts, values, strict=True)]
    events = read_events(pack(tmp_path, "zip", {"wiki.csv": header + "\n".join(rows)}))
    assert (events.src.tolist(), events.dst.tolist()) == ([0, 2, 2], [1, 3, 1])
    assert events.labels.tolist() == [0, 1, 0]
    np.testing.assert_allclose(events.features.load()[0], values, rtol=1e-6)


def test_tgl_split_is_no_feature(tmp_path):
    edges = ",src,dst,time,ext_roll\n0,1,2,0.0,0\n1,2,3,5.0,2\n"
    events = read_events(pack(tmp_path, "folder", {"edges.csv": edges, "ext_full.npz": b"PK"}))
    assert len(events) == 2 and not events.features.names
    assert "ext_roll" in events.summary and "ext_full.npz" in events.summary


def test_reddit_hyperlinks(tmp_path):
    content = (
        "SOURCE_SUBREDDIT\tTARGET_SUBREDDIT\tPOST_ID\tTIMESTAMP\tLINK_SENTIMENT\tPROPERTIES\n"
        "cats\tnan\t1u4a\t2013-12-31 16:39:58\t1\t345.0,0.5,-1e-3\n"
        "dogs\tcats\t1u4b\t2013-12-31 18:18:37\t-1\t101.0,0.25,2\n"
    )
    events = read_events(pack(tmp_path, "zip", {"body.tsv": content}))
    assert events.ids.names().tolist() == ["cats", "nan", "dogs"]
    assert (events.classes, events.labels.tolist()) == ((-1, 1), [1, 0])
    assert events.features.load()[0].tolist() == [[345, 0.5, -0.001], [101, 0.25, 2]]
    with pytest.raises(InputError, match=r"line 3.*3 numbers"):
        read_events(pack(tmp_path, "zip", {"body.tsv": content.replace(",2\n", "\n")}))


@FORMS
def test_elliptic(tmp_path, form):
    members = {
        "elliptic_txs_edgelist.csv": "txId1,txId2\n30,40\n10,20\n",
        "elliptic_txs_classes.csv": "txId,class\n10,1\n20,unknown\n30,2\n40,2\n",
        "elliptic_txs_features.csv": "40,2,0.4,4\n10,1,0.1,1\n20,1,0.2,2\n30,2,0.3,3\n",
    }
    events = read_events(pack(tmp_path, form, members))
    assert events.to_frame().to_numpy().tolist() == [[10, 20, 1], [30, 40, 2]]
    assert events.node_labels.tolist() == [1, -1, 0, 0]
    assert events.node_features.load()[0].tolist() == [[0.1, 1], [0.2, 2], [0.3, 3], [0.4, 4]]
    assert events.snapshot_times.tolist() == [0, 1]


@FORMS
def test_a_file_per_snapshot(tmp_path, form):
    members = {
        "b20240105.txt": "3\t1\n",
        "c20240101.txt": "# Undirected graph\n# FromNodeId\tToNodeId\n1\t2\n2\t1\n",
        "a20240102.txt": "",
        "README.txt": "about these files",
        ".DS_Store": b"\0",
    }
    events = read_events(pack(tmp_path, form, members))
    assert (events.snapshot_times / 86400).tolist() == [0, 1, 4]
    assert (events.time / 86400).tolist() == [0, 0, 4]
    assert events.undirected and events.first_time == 1704067200
    assert events[2:].snapshot_times.tolist() == [4 * 86400]


def test_numbered_snapshots_go_in_numeric_order(tmp_path):
    members = {"g10.csv": "a,c,2.5\n", "g9.csv": "x,y,1\nx,z,3\n"}
    events = read_events(pack(tmp_path, "zip", members))
    assert events.times().tolist() == [9, 9, 10]
    assert events.weight.tolist() == [1, 3, 2.5]


def test_files_with_their_own_times_keep_them(tmp_path):
    bare = {f"{n}.txt": "".join(f"1 2 {10 * n + t}\n" for t in range(10)) for n in (1, 2)}
    assert read_events(pack(tmp_path, "zip", bare)).times().tolist() == list(range(10, 30))
    members = {f"part-{n}.csv": f"src,dst,time\na,b,{n}5\nb,c,{n}7\n" for n in (1, 2)}
    events = read_events(pack(tmp_path, "folder", members))
    assert events.times().tolist() == [15, 17, 25, 27]
    assert events.snapshot_times.tolist() == [0, 10]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"20240101.txt": "1 2\n", "extra.txt": "1 2\n"}, "needs a date"),
        ({"01022024.txt": "1 2\n", "02012024.txt": "1 2\n"}, "needs a date"),
        ({"01-02-2024.txt": "1 2\n", "01-03-2024.txt": "1 2\n"}, "needs a date"),
        ({"a20240101.txt": "1 2\n", "b20240101.txt": "1 2\n"}, "two files"),
        ({"20240101.csv": "1,2\n", "20240102.csv": "1,2\n3,\n"}, "20240102.csv, line 2"),
        ({"[Content_Types].xml": "<xml/>"}, "save the sheet as CSV"),
        ({}, "no data files"),
    ],
)
def test_archives_in_doubt(tmp_path, members, message):
    with pytest.raises(InputError, match=message):
        read_events(pack(tmp_path, "zip", members))


@pytest.mark.parametrize("form", ["zip", "tar.gz", "gz"])
def test_the_limit_on_unpacked_size(tmp_path, monkeypatch, form):
    content = "src,dst,time\n" + "a,b,1\n" * 20_000
    path = tmp_path / "data.gz" if form == "gz" else pack(tmp_path, form, {"a.csv": content})
    if form == "gz":
        path.write_bytes(gzip.compress(content.encode()))
    assert len(read_events(path)) == 20_000
    monkeypatch.setenv(files.LIMIT_VARIABLE, "0.0001")
    with pytest.raises(InputError, match=files.LIMIT_VARIABLE):
        read_events(path)


@pytest.mark.parametrize("form", ["zip", "tar.gz"])
def test_a_members_name_never_becomes_a_path(tmp_path, form):
    (inner := tmp_path / "inner").mkdir()
    path = pack(inner, form, {"../escaped.csv": "src,dst,time\na,b,1\n"})
    assert len(read_events(path)) == 1
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


def test_node_tables_join_by_id(tmp_path):
    (labels := tmp_path / "teams.txt").write_text("c\tred\na\tblue\nnobody\tgreen\n")
    (features := tmp_path / "people.csv").write_text(
        "age,node,city,label\n30,b,Oslo,1\n,a,Rome,0\n"
    )
    rows = {"src": ["a", "c"], "dst": ["b", "a"], "time": [1, 2]}
    events = read_events(rows, node_labels=labels, node_features=features)
    assert (events.node_classes, events.node_labels.tolist()) == (("blue", "red"), [0, -1, 1])
    columns = events.node_features.columns()
    np.testing.assert_array_equal(columns.pop("age"), [np.nan, 30, np.nan])
    assert {name: values.tolist() for name, values in columns.items()} == {
        "city": ["Rome", "Oslo", ""]
    }
    assert read_events(rows, node_labels={"b": 1, "c": 0}).node_labels.tolist() == [-1, 1, 0]
    cities = pd.DataFrame({"city": ["Rome", "Oslo"]}, index=["a", "b"])
    assert read_events(rows, node_labels=cities, node_features=features).node_features.names == (
        "age",
    )
    for content, message in (("a,x\nb,y\na,z\n", "line 3.*earlier label"), ("q,x\n", "no node")):
        labels.write_text(content)
        with pytest.raises(InputError, match=message):
            read_events(rows, node_labels=labels)


def test_typed_columns_from_frames_and_parquet(tmp_path):
    frame = pd.DataFrame(
        {
            "src": np.array([2**64 - 1, 2**64 - 2], np.uint64),
            "dst": pd.array([2**53 + 1, 5], "Int64"),
            "when": pd.to_datetime([10**18 + 1, 10**18], utc=True).tz_convert("Asia/Tokyo"),
            "channel": pd.Categorical(["web", None]),
            "paid": [True, False],
            "vector": [[1.0, 2.0], [3.0, 4.0]],
        }
    )
    frame.to_parquet(tmp_path / "events.parquet")
    for source in (frame, frame.set_index("when"), tmp_path / "events.parquet"):
        events = read_events(source)
        assert events.ids.names().tolist() == [2**64 - 2, 5, 2**64 - 1, 2**53 + 1]
        assert events.time.tolist() == [0, 1e-9]
        back = events.to_frame()
        assert back["time"].tolist() == frame["when"].tolist()[::-1]
        assert back.iloc[:, 3:].to_numpy().tolist() == [["", 0, 3, 4], ["web", 1, 1, 2]]
        assert events.clock.timezone == "Asia/Tokyo"


@pytest.mark.parametrize(
    ("column", "ids"),
    [(["1", "2"], ["1", "2"]), (pd.Categorical([1, 2]), [1, 2]), ([2**70, 1], [2**70, 1])],
)
def test_a_frame_keeps_the_type_of_its_ids(column, ids):
    events = read_events(pd.DataFrame({"src": column, "dst": column, "time": [1, 2]}))
    assert events.ids.names().tolist() == ids
    later = read_events([("1", 1, 3)], like=events, columns="src,dst,time")
    assert later.num_nodes == 2


def test_a_large_table_of_features_leaves_memory(monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1)
    values = np.random.default_rng(0).random(600_000)
    events = read_events(dict.fromkeys(("src", "dst", "t"), np.zeros(600_000, int)) | {"x": values})
    assert not events.features.numbers.flags.writeable
    assert np.array_equal(events.features.columns()["x"], values)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("src", [1.0, np.nan], "row 1.*not an id"),
        ("src", [1.0, 2.0**53], "row 1.*rounded"),
        ("dst", ["a", None], "row 1.*not an id"),
        ("time", [1.0, np.nan], "row 1.*not a time"),
        ("time", np.array([1.7e9, 1.8e9], np.float32), "rounded by float32"),
        ("time", pd.to_datetime(["2024-01-01", None]), "row 1.*not a date"),
    ],
)
def test_bad_cells_in_frames(column, values, message):
    with pytest.raises(InputError, match=message):
        read_events(pd.DataFrame({"src": [1, 2], "dst": [3, 4], "time": [5, 6], column: values}))


def test_temporal_data_both_ways():
    import torch

    temporal_data = pytest.importorskip("torch_geometric.data").TemporalData
    parts = {"src": [7, 0, 3], "dst": [3, 7, 9], "t": [10, 10, 2**55 + 1], "y": [0, 1, 0]}
    data = temporal_data(msg=torch.randn(3, 4), **{k: torch.tensor(v) for k, v in parts.items()})
    back = read_events(data).to_temporal_data()
    for key in ("src", "dst", "t", "y", "msg"):
        assert torch.equal(back[key], data[key])
    named = read_events({"src": ["a"] * 4, "dst": ["b"] * 4, "t": [1] * 4, "kind": list("xyxy")})
    back = named.to_temporal_data()
    assert (back.dst.tolist(), back.msg[1].tolist()) == ([1] * 4, [0, 1, 0])


def test_public_sets_are_fetched_once(tmp_path, monkeypatch, cache):
    pytest.importorskip("pooch")
    served = {"CollegeMsg.txt.gz": gzip.compress(b"1 2 1082040961\n"), "mooc.csv": "<html>Log in"}
    agents = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            agents.append(self.headers["User-Agent"])

    handler = functools.partial(Handler, directory=pack(tmp_path, "folder", served))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DGNN_FAST_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            assert len(read_events("CollegeMsg")) == 1
            assert agents == ["dgnn_fast"]
            (tmp_path / "data.folder" / "CollegeMsg.txt.gz").unlink()
            assert len(read_events("collegemsg")) == 1
            for name, message in (("lastfm", "404"), ("mooc", "web page"), ("nope", "public sets")):
                with pytest.raises(InputError, match=message):
                    read_events(name)
        finally:
            server.shutdown()
    assert [path.name for path in cache.glob("*/*")] == ["CollegeMsg.txt.gz"]


def test_generated_streams():
    assert generate.demo_stream(500).fingerprint() == generate.demo_stream(500).fingerprint()
    assert (
        generate.demo_stream(500).fingerprint() != generate.demo_stream(500, seed=1).fingerprint()
    )
    frame = generate.feature_stream(2000).to_frame()
    announced = frame.filter(like="feature").to_numpy().argmax(axis=1)
    earlier = pd.Series(announced).groupby(frame["src"]).shift().dropna()
    assert (earlier == frame["dst"][earlier.index] % 4).all()
    large = generate.large_stream(10_000, 500, features=2, hub_share=0.5, tie=100).to_frame()
    assert large.shape == (10_000, 5) and large["time"].nunique() == 100
    assert 0.47 < (large["dst"] == 0).mean() < 0.53


def test_reading_does_not_import_torch():
    code = "import sys, dgnn_fast.data; sys.exit(bool({'torch', 'pooch'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "count", "nodes", "features", "first", "last"),
    [
        ("CollegeMsg.txt", 59_835, 1899, 0, 1082040961, 1098777142),
        ("out.opsahl-ucsocial", 59_835, 1899, 0, 1082008561, 1098744742),
        ("ml_uci.csv", 59_835, 1899, 0, 0, 16736181),
        ("OCnodeslinks_chars.txt", 61_734, 1899, 1, 1080072715, 1098751942),
        ("wikipedia.csv", 157_474, 9227, 0, 0, 2678373),
        ("enron.zip", 125_235, 184, 32, 0, 113740399),
        ("USLegis.zip", 60_396, 225, 1, 0, 11),
        ("soc-sign-bitcoinalpha.csv.gz", 24_186, 3783, 0, 1289192400, 1453438800),
        ("workplace_InVS15_tij.dat.gz", 78_249, 217, 0, 28840, 1022380),
        ("ia-contact.edges", 28_244, 274, 0, 20733, 364094),
        ("as-733.tar.xz", 11_965_533, 7716, 0, 878947200, 946771200),
        ("amazon-beauty.csv.gz", 198_502, 34_464, 0, 1023840000, 1406073600),
        ("card-payments.parquet", 584_471, 14_966, 1, 1529020934, 1534291183),
        ("darpa_original.zip", 4_554_344, 25_525, 0, 896687700, 901951200),
    ],
)
def test_real_data_needs_no_options(data_dir, name, count, nodes, features, first, last):
    events = read_events(data_dir / name)
    assert (len(events), events.num_nodes, events.features.shape[1]) == (count, nodes, features)
    assert (events.first_time, events.last_time) == (first, last)


def test_real_rows_match_pandas(data_dir):
    path = data_dir / "soc-sign-bitcoinalpha.csv.gz"
    expected = pd.read_csv(path, names=["src", "dst", "label", "time"])
    expected = expected.assign(label=expected["label"] > 0).sort_values("time", kind="stable")
    frame = read_events(path).to_frame()
    assert np.array_equal(frame, expected[frame.columns].astype(int))


def test_real_node_labels(data_dir):
    labels = data_dir / "workplace_InVS15_metadata.txt"
    events = read_events(data_dir / "workplace_InVS15_tij.dat.gz", node_labels=labels)
    expected = dict(line.split() for line in labels.read_text().splitlines())
    found = [events.node_classes[label] for label in events.node_labels]
    assert found == [expected[str(node)] for node in events.ids.names()]
