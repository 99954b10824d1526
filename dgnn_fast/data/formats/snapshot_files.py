"""A file for each snapshot, as SNAP's AS-733 has: the time is in each file's name."""

import re
from datetime import datetime
from typing import Any

import numpy as np

from dgnn_fast.data.read.files import File

_NAME_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)"
    r"(?:[-_T ]?(\d\d)(?:[-_:h]?(\d\d)(?:[-_:]?(\d\d))?)?)?(?!\d)"
)
# Day and month in an order that nothing here can prove.
_OTHER_DATE = re.compile(r"(?<!\d)(\d{4}(19|20)\d\d|\d\d?[-_.]\d\d?[-_.]\d{2,4})(?!\d)")
_NAME_MONTH = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.](\d\d)(?![-_.]?\d)")


def name_stamps(files: list[File]) -> np.ndarray | None:
    """Each file's date, or else the one number in which the names differ."""
    dates = [_name_date(file.base) or _name_date(file.name) for file in files]
    if all(dates):
        return np.array(dates, dtype="datetime64[s]")
    numbers = [re.findall(r"\d{1,18}", file.name.removesuffix(".bz2")) for file in files]
    if any(dates) or len({len(found) for found in numbers}) > 1:
        return None
    columns = [np.array(column, dtype=np.int64) for column in zip(*numbers, strict=True)]
    varying = [column for column in columns if column.min() < column.max() or len(files) == 1]
    unordered = any(_OTHER_DATE.search(file.base) for file in files)
    return varying[0] if len(varying) == 1 and not unordered else None


def _name_date(name: str) -> datetime | None:
    try:
        if day := _NAME_DATE.search(name):
            parts: Any = (int(part or 0) for part in day.group(1, 3, 4, 5, 6, 7))
            return datetime(*parts)
        month = _NAME_MONTH.search(name)
        return datetime(int(month[1]), int(month[2]), 1) if month else None
    except ValueError:
        return None
