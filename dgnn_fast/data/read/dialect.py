"""How a text file is laid out: its separator, its header, and where its rows begin."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from dgnn_fast.data.clock import unix_unit
from dgnn_fast.data.read import names
from dgnn_fast.data.read.spelling import looks_like

Lines = Iterable[tuple[int, str]]  # Each with its number.
Row = tuple[int, list[str]]  # The number of its first line, and its trimmed cells.

# "#python" may be an id; a marker with a space after it is not.
COMMENT = re.compile(r"^(?:[#%]+(?![^\s])|```)", re.MULTILINE)
_DELIMITERS = "\t;,| "  # By priority. A space stands for any run of spaces and tabs.
_HEAD_LINES = 60
_NAMES_FOLLOW = re.compile(r"[#%]+ *(?:fields|columns)\b:?\s*", re.IGNORECASE)  # As logs have it.
STAND_IN = "\x01"  # For a separator of several bytes, which no CSV library takes.


@dataclass
class Dialect:
    delimiter: str = ","
    width: int = 0
    header: list[str] | None = None
    group: str | None = None  # The one name that the header gives to all trailing columns.
    heading: list[str] | None = None  # The header as it is written.
    skip: int = 0  # Lines before the first row.
    comments: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def fits(self, cells: list[str]) -> bool:
        """A row may end in extra empty cells, or lack those of unnamed columns."""
        lacking = (self.header or ["named"] * self.width)[len(cells) :]
        return not any(cells[self.width :]) and not any(lacking)

    def is_remark(self, cells: list[str]) -> bool:
        """The header again, or a comment that lacks its space."""
        again = [cells[0].lstrip("\ufeff"), *cells[1:]] == self.heading
        return again or (len(cells) != self.width and cells[0].startswith(("#", "%")))


def one_byte(delimiter: str) -> str:
    return delimiter if len(delimiter.encode()) == 1 else STAND_IN


def is_comment(line: str, delimiter: str) -> bool:
    """`# 1 Pizza,ann,17` is a row, as it has a name and a value. `# 1,2,17` was made a comment."""
    if not COMMENT.match(line):
        return False
    name, *rest = (cell.strip() for cell in line.lstrip("#%").split(delimiter))
    return not name or _is_value(name) or not any(map(_is_value, rest))


def split_rows(lines: Lines, delimiter: str, strict: bool = False) -> Iterator[Row]:
    """Numbered lines as rows, leaving out blank rows and comments."""
    pending: list[int] = []

    def feed() -> Iterator[str]:
        for number, line in lines:
            if pending or not is_comment(line, delimiter):  # Inside quotes, nothing is a comment.
                pending.append(number)
                line = line.replace("\t", " ").strip() + "\n" if delimiter == " " else line
                yield line.replace(delimiter, mark)

    mark = one_byte(delimiter)
    try:
        for cells in csv.reader(feed(), delimiter=mark, skipinitialspace=True, strict=strict):
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield pending[0], cells
            pending.clear()
    except csv.Error as error:
        if strict:
            raise csv.Error(f"line {pending[0]}: a quote is open or misplaced ({error})") from None


def sniff(lines: Lines, hints: Collection[str], separator: str | None) -> Dialect:
    """`hints` are column names that the user or a saved run has given."""
    head: list[tuple[int, str]] = []
    dialect, delimiters = Dialect(), [separator] if separator else list(_DELIMITERS)
    for number, line in lines:
        if not head and (stated := re.fullmatch(r'"?sep=([^\n])"?[,;\t ]*\n', line, re.IGNORECASE)):
            delimiters = [separator or stated[1]]
        elif not head and COMMENT.match(line):
            dialect.comments = [*dialect.comments[:50], line.strip()]
        elif head or line.strip():
            head.append((number, line))
        if len(head) == _HEAD_LINES:
            break
    wanted = {names.plain(hint) for hint in hints} - {""}
    text = "".join(line for _, line in head)
    if len(delimiters) > 1:  # Any other run of marks may be one, if there is one for each line.
        runs = Counter(re.findall(r"[^\w\s\"'.@/+()=<>$%#,;-]+", text)).most_common(3)
        delimiters += [run for run, count in runs if count >= len(head)]
    delimiters = [mark for mark in delimiters if mark in text or mark == " "] or delimiters
    splits = {delimiter: list(split_rows(head, delimiter)) for delimiter in delimiters}
    dialect.delimiter = _choose_delimiter(splits, wanted)
    rows = splits[dialect.delimiter]
    if not text.strip(_DELIMITERS + "\n"):
        return dialect
    dialect.width = _usual_width(rows)[0] or 1
    if not rows:  # Not even one row parses; reading it will say why.
        return dialect
    start = _named_header(rows, wanted)
    if start is None:
        start = _unnamed_header(rows, dialect.width)
    if start is None:
        _begin_without_header(dialect, rows, wanted)
    else:
        _begin_with_header(dialect, rows, start)
    return dialect


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(cells) for _, cells in reversed(rows) if len(cells) > 1)
    return widths.most_common(1)[0] if widths else (0, 0)


def _choose_delimiter(splits: dict[str, list[Row]], wanted: set[str]) -> str:
    shapes = {delimiter: _usual_width(rows) for delimiter, rows in splits.items()}
    most = max(count for _, count in shapes.values())
    fitting = [key for key, (_, count) in shapes.items() if count and count >= 0.6 * most]
    for delimiter in fitting:
        if _named_header(splits[delimiter], wanted) is not None:
            return delimiter
    if " " in fitting and fitting[0] in "\t ":  # Tabs and spaces mixed, between numbers.
        cells = [cell for _, row in splits[" "] for cell in row]
        if shapes[" "] >= shapes[fitting[0]] and all(map(_is_value, cells)):
            return " "
    marks = [key for key in fitting if key in list("\t;,|")]
    wide = [key for key in marks if shapes[key][0] > 2 and shapes[key][1] >= shapes[marks[0]][1]]
    # A separator that is not a usual one must part values from the rest, and be no time's colon.
    others = [key for key in fitting if key not in marks and (key != ":" or len(fitting) == 1)]
    others = [key for key in others if shapes[key][0] > 2 and (key != " " or not marks)]
    valued = [key for key in others if any(map(_is_value, splits[key][-1][1]))]
    return (wide or valued or fitting or list(splits))[0]


def _is_value(cell: str) -> bool:
    return cell.isdigit() or looks_like(cell) != "text"


def _known(cells: list[str], wanted: set[str]) -> int:
    return sum(names.is_known(cell) or names.plain(cell) in wanted for cell in cells[:50])


def _named_header(rows: list[Row], wanted: set[str]) -> int | None:
    """The row with the most familiar names, among those above the first row of data."""
    width, best, most = _usual_width(rows)[0], None, 2
    for place, (_, cells) in enumerate(rows[:30]):
        if _NAMES_FOLLOW.match(cells[0]):
            return place
        known = _known(cells, wanted)
        if any(map(_is_value, cells)) and known < 3:
            if sum(map(bool, cells)) >= min(width, 3) and len(cells) == width:
                break
        elif known >= most + (place > 0 and width == 2 and best is not None):
            below = {cell for _, row in rows[place + 1 :] if row != cells for cell in row}
            # Two names that come again below are ids that look like names.
            if known > 2 or not below & set(cells) - {""}:
                best, most = place, known
    return best


def _unnamed_header(rows: list[Row], width: int) -> int | None:
    """A row of plain text just above columns of numbers or dates."""
    usual = statistics.median(sum(map(bool, cells)) for _, cells in rows)
    for place, (_, cells) in enumerate(rows[:30]):
        if len(cells) == width and sum(map(bool, cells)) > usual / 2 and any(map(_is_value, cells)):
            above = rows[place - 1][1] if place else []
            if len(above) != width or any(map(_is_value, above)) or sum(map(bool, above)) < 2:
                return None
            full = [row for _, row in rows[:place] if len(row) == width and all(row)]
            return place - 1 if len(full) <= 1 else None
    return None


def _begin_with_header(dialect: Dialect, rows: list[Row], start: int) -> None:
    number, header = rows[start]
    body = rows[start + 1 :]
    dialect.skip, dialect.heading = number + sum(name.count("\n") for name in header), header.copy()
    if start:
        dialect.notes.append(f"the header is on line {number}, and the lines above were skipped")
    header = header[1:] if _NAMES_FOLLOW.fullmatch(header[0]) else header
    header[0] = _NAMES_FOLLOW.sub("", header[0]).lstrip("#%").strip()
    extra = _usual_width(body)[0] - len(header)
    jodie = len(header) == 5 and "label" in names.words(header[3])
    if (extra >= 0 and body and "features" in names.words(header[-1])) or (extra > 0 and jodie):
        if extra or looks_like(body[0][1][-1]) == "number":
            dialect.group = header.pop()
            header += [f"feature_{column}" for column in range(extra + 1)]
    elif extra == 1 and dialect.delimiter == " ":  # An unquoted "date time" under one name.
        kinds = [looks_like(cell) for cell in body[0][1]]
        if "clock" in kinds:
            header.insert(kinds.index("clock"), "time of day")
    dialect.header, dialect.width = header, len(header)


def _begin_without_header(dialect: Dialect, rows: list[Row], wanted: set[str]) -> None:
    while len(rows) > 1 and rows[0][1][0].startswith(("#", "%")):
        cells = rows[0][1]
        if len(cells) == dialect.width and any(map(_is_value, cells)):
            break
        dialect.comments.append(dialect.delimiter.join(cells))
        rows = rows[1:]
    if len(rows) > 1 and _counts_columns(rows[0][1], rows[1][1]):
        dialect.notes.append(f"line {rows[0][0]} only numbers the columns")
        rows = rows[1:]
    dialect.skip = rows[0][0] - 1
    for comment in dialect.comments:  # One of them may name the columns.
        text, announced = _NAMES_FOLLOW.subn("", comment)
        for _, cells in split_rows([(0, text.lstrip("#% "))], dialect.delimiter):
            named = announced or _known(cells, wanted) >= min(3, len(cells))
            if named and len(cells) == dialect.width:
                dialect.header = cells


def _counts_columns(first: list[str], second: list[str]) -> bool:
    """pandas' header "0,1,2", which is an event too unless the next row is unlike it."""
    counting = first == [str(place) for place in range(len(first))]
    return counting and any(not cell.isdigit() or unix_unit(float(cell)) for cell in second[2:3])
