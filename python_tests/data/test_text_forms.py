"""Text files as people and spreadsheets save them, and the ways in which they go wrong."""

import bz2
import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgnn_fast.data import read_events
from dgnn_fast.data.read import text
from dgnn_fast.errors import InputError

CLEAN = (
    "src,dst,time,amount\n"
    "ann,bob,2024-01-15 10:00:00,1200.5\n"
    "bob,cy,2024-01-16 11:30:00,3.25\n"
    "cy,ann,2024-02-03 12:00:00,-4.75\n"
)
LINES = CLEAN.splitlines()
SEMICOLONS = CLEAN.replace(",", ";")


def dates_as(*spelled):
    rows = [line.split(",") for line in LINES[1:]]
    return LINES[0] + "".join(
        f'\n{src},{dst},"{date}",{amount}'
        for (src, dst, _, amount), date in zip(rows, spelled, strict=True)
    )


SAME = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "  "),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "accountant": CLEAN.replace("-4.75", "(4.75)"),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": "\n".join(", ".join(f'"{c}"' for c in line.split(",")) for line in LINES),
    "blank rows": CLEAN.replace("\nbob", "\n\n,,,\n   \nbob") + ",,,\n\n",
    "ragged ends": CLEAN.replace("3.25", "3.25,,"),
    "title": "Payments, 2024\nExported,2024-03-01\n\n" + CLEAN,
    "padded title": "Payments,,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "comments": "# made by a script\n" + CLEAN.replace("\ncy", "\n# a, b, c, d\ncy"),
    "commented header": "# " + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "names": CLEAN.replace("src,dst,time", "Sender ID,RECIPIENT_ID,createdAt"),
    "reversed columns": "\n".join(",".join(line.split(",")[::-1]) for line in LINES),
    "unsorted": "\n".join([LINES[0], LINES[3], LINES[1], LINES[2]]),
    "row index": "\n".join(f"{i - 1 if i else ''},{line}" for i, line in enumerate(LINES)),
    "date and clock": CLEAN.replace(" ", ",").replace("time", "date,time"),
    "zones": dates_as("2024-01-15T11:00:00+01:00", "2024-01-16T11:30Z", "2024-02-03 07:00-05:00"),
    "day first": dates_as("15/01/2024 10:00", "16/01/2024 11:30:00", "03/02/2024 12:00"),
    "month first": dates_as("1/15/24 10:00 AM", "1/16/24 11:30 AM", "2/3/24 12:00 PM"),
    "points": dates_as("15.01.2024 10:00", "16.01.2024 11:30", "3.2.2024 12:00"),
    "month names": dates_as("15 Jan 2024 10:00", "16-Jan-24 11:30", "February 3, 2024 12:00 PM"),
    "mail": dates_as(
        "Mon, 15 Jan 2024 10:00:00 +0000",
        "Tue, 16 Jan 2024 12:30:00 +0100",
        "Sat, 03 Feb 2024 12:00:00 +0000",
    ),
    "utc suffix": dates_as(*(line.split(",")[2] + " UTC" for line in LINES[1:])),
}


def read(tmp_path, content, **options):
    path = tmp_path / "events.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_events(path, **options)


def assert_clean(events):
    assert events.ids.names().tolist() == ["ann", "bob", "cy"]
    assert (events.src.tolist(), events.dst.tolist()) == ([0, 1, 2], [1, 2, 0])
    assert (events.clock.origin + events.time).tolist() == [1705312800, 1705404600, 1706961600]
    assert events.features.names == ("amount",)
    assert events.features.columns()["amount"].tolist() == [1200.5, 3.25, -4.75]


@pytest.mark.parametrize("name", SAME)
def test_reads_like_the_clean_file(tmp_path, name):
    assert_clean(read(tmp_path, SAME[name]))


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_compression_is_known_by_content(tmp_path, codec):
    packed = codec.compress(CLEAN.encode())
    assert_clean(read(tmp_path, packed))
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path, packed[:-9])


def test_another_encoding_must_be_named(tmp_path):
    with pytest.raises(InputError, match=r"line 3.*encoding="):
        read(tmp_path, CLEAN.replace("cy", "zoë").encode("cp1252"))
    assert_clean(read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("3.25", "#DIV/0!"), r"line 3, column 'amount': '#DIV/0!'"),
        (CLEAN.replace("3.25", "inf"), "line 3.*finite"),
        (CLEAN.replace("5\n", "5 kg\n"), "line 2.*'1200.5 kg' is not a number"),
        ("Title\n\n" + CLEAN.replace("\nbob", "\n\n"), "line 6.*blank is not an id"),
        (CLEAN.replace("02-03", "02-30"), "line 4.*2024-02-30"),
        (CLEAN.replace("01-16", "01-32").replace("02-03", "01-17"), "line 3.*2024-01-32"),
        (CLEAN.replace("2024-02-03", "9999-02-03"), "line 4.*9999"),
        (CLEAN.replace("2024-01-16 11:30:00", "now"), "line 3.*'now'"),
        (CLEAN.replace("11:30:00", "11:30:00+02:00"), "line 2.*--timezone"),
        (CLEAN + "Total,,,1199\n", "line 5"),
        (CLEAN.replace("3.25", "3,25"), "line 3: 5 fields"),
        (CLEAN.replace(",3.25", ""), "line 3: 3 fields"),
        (CLEAN.replace("3.25", '"3.25'), "line 3: a quote"),
        (CLEAN.replace("bob,cy", "bob\0,cy"), "line 3.*NUL"),
        (dates_as("01/02/2024", "01/03/2024", "02/03/2024"), "day or the month.*--time-format"),
        (dates_as("13/02/2024", "02/14/2024", "15/02/2024"), "line 3.*02/14/2024"),
        ('src,dst,time,x\na,b,1,"1,234"\na,b,2,7\n', "line 2.*--decimal"),
        ("src;dst;time;x\na;b;1;1.234\na;b;2;7\n", "line 2.*--decimal"),
        ("src,dst,time\na,b,20240131\na,b,20240201\n", "--time-format %Y%m%d"),
        ("src,dst,date\na,b,45306\na,b,45307\n", "--time-format excel"),
        ("src,dst,time\na,b,1700000000\na,b,1700000001000\na,b,1700000002\n", "line 3.*unit"),
        ("src,dst,time\n1.23457E+18,b,1\n", "line 2.*rounded"),
        ("foo,bar,time\na,b,1\n", "--src NAME --dst NAME"),
        ("src,dst,opened,closed\na,b,2024-01-01,2024-01-02\n", "--time NAME"),
        ("1 2\n1 2 1700000000\n2 3 1700000001\n", "line 1: 2 fields"),
        ("1 2 x\n1 2 1700000000\n2 3 1700000001\n", "line 1.*'x'"),
        ("1 2\n2 3\n", "events need three"),
        ("src,dst,time\n", "no events"),
        ("", "no events"),
    ],
)
@pytest.mark.usefixtures("flags_in_errors")
def test_doubt_and_bad_values_stop_the_reader(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("cells", "options", "seconds"),
    [
        (["01/02/2024", "01/03/2024"], {"time_format": "%d/%m/%Y"}, [1706745600, 1709251200]),
        (["20240131", "20240201"], {"time_format": "%Y%m%d"}, [1706659200, 1706745600]),
        (["45306", "45306.5"], {"time_format": "excel"}, [1705276800, 1705320000]),
        (["2024-01-01", "2024-07-01"], {"timezone": "Europe/Paris"}, [1704063600, 1719784800]),
        (["2024-01-01", "2024-01-01T00:00Z"], {"timezone": "+01:00"}, [1704063600, 1704067200]),
        (["1700000000.25", "1700000001"], {}, [1700000000.25, 1700000001]),
    ],
)
def test_options_settle_times(tmp_path, cells, options, seconds):
    events = read(tmp_path, "src,dst,time\n" + "".join(f"a,b,{c}\n" for c in cells), **options)
    assert [events.first_time, events.last_time] == seconds


def test_a_time_in_a_clock_change_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 2.*clock change"):
        read(tmp_path, "src,dst,time\na,b,2024-10-27 02:30\n", timezone="Europe/Paris")


def test_day_32_is_mended_only_in_the_darpa_data(tmp_path):
    rows = [f"a,b,07/31/1998-{hour:02}:{minute:02}" for hour in range(3) for minute in range(60)]
    rows += ["a,b,07/32/1998-05:00", "a,b,08/01/1998-00:00"]
    events = read(tmp_path, "\n".join(rows))
    assert events.clock.format(events.time[-1]) == "1998-08-01 05:00:00+00:00"
    assert "07/32/1998" in events.summary
    with pytest.raises(InputError, match="line 2"):
        read(tmp_path, "\n".join([rows[0], rows[-2], *rows[1:-2]]).replace("1998", "1999"))


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (["007", "7", "07", "7"], ["007", "7", "07"]),
        (["NA", "null", "nan", "None"], ["NA", "null", "nan", "None"]),
        ([2**63 - 1, 2**63 - 2, 2**64, -5], [2**63 - 1, 2**63 - 2, 2**64, -5]),
        (['"1,001"', "1001", "2", "1001"], [1001, 2]),
        (["1.0", "1", "2.0", "3"], [1, 2, 3]),
        (["1.10", "1.1", "0x10", "16"], ["1.10", "1.1", "0x10", "16"]),
        (["#python", "#rust", "zo\u00eb", "zoe\u0308"], ["#python", "#rust", "zoë"]),
    ],
)
@pytest.mark.parametrize("header", ["src,dst,time\n", ""])
def test_ids_lose_nothing(tmp_path, cells, ids, header):
    content = "{},{},1700000000\n{},{},1700000001\n".format(*cells)
    options = {} if header else {"columns": "src,dst,time"}
    assert read(tmp_path, header + content, **options).ids.names().tolist() == ids


def test_nanoseconds_keep_their_order_and_digits(tmp_path):
    start = 1_700_000_000_000_000_001
    times = [start, start + 1, start + 10**17 + 2, start + 10**17 + 1]
    events = read(tmp_path, "".join(f"{row} {row + 1} {t}\n" for row, t in enumerate(times)))
    assert events.time[:2].tolist() == [0, 1]
    assert events.to_frame()["src"].tolist() == [0, 1, 3, 2]
    assert (events.first_time, events.last_time) == (start, max(times))
    assert "ties" in events.summary


@given(
    st.lists(st.text('ab07 ,"\n#é', min_size=1, max_size=4).filter(str.strip), min_size=2),
    st.integers(1, 60),
)
def test_quoted_ids_survive_any_cut_into_blocks(tmp_path, monkeypatch, ids, block):
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", block)
    quoted = ['"' + name.replace('"', '""') + '"' for name in ids]
    rows = "".join(f"{name},x,{row}\n" for row, name in enumerate(quoted))
    frame = read(tmp_path, "src,dst,time\n" + rows).to_frame()
    assert frame["src"].tolist() == [name.strip() for name in ids]
    assert np.array_equal(frame["time"], np.arange(len(ids)))
