"""What one value means as a number, an id, a category or a label, in files and live calls alike."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

GAPS = ("", "na", "n/a", "nan", "null", "none", "<na>", "#n/a", "\\n", "-", "?")
# "-" and "none" may be classes, and so may "NA" among names.
_UNKNOWN_LABELS = {"", "unknown", "nan", "null", "n/a", "#n/a", "\\n", "?"}
_TRUTH = {"true": "1", "false": "0"}
# Only a spelling that comes back unchanged from int() is plain: "007" stays text.
PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,38}")
_EXPORTED_INTEGER = re.compile(r"[1-9]\d{0,2}(,\d{3}){1,6}|-?(0|[1-9]\d*)\.(0+|\d+[eE]\+\d\d)")
_NUMBER = r"[+-]?(\d+|[1-9]\d{{0,2}}([{1}'’ ]\d{{3}})+|(?=[{0}]\d))([{0}]\d*)?(e[+-]?\d+)?"
_NUMBERS = {
    decimal: (
        re.compile(_NUMBER.format(decimal, group)),
        str.maketrans(decimal, ".", group + "'’ "),
    )
    for decimal, group in (".,", ",.")
}
_UNSEEN = str.maketrans("\u00a0\u2007\u2009\u202f", "    ", "\u200b\u200e\u200f\u2060\ufeff")
UNIT = re.compile(r" ?([A-Z]{0,2}\$|[€£¥₹%]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD) ?")
DECIMAL_DOUBT = "may have a decimal or a thousands mark"


def clean_text(text: str) -> str:
    """One spelling for text that looks the same: no padding, plain spaces, composed accents."""
    return (
        text if text.isascii() else unicodedata.normalize("NFC", text).translate(_UNSEEN)
    ).strip()


def category_name(value: Any) -> str:
    """One spelling for a category, whether it came as text, a number or a truth value."""
    if isinstance(value, (float, np.floating)):
        return "" if value != value else str(int(value) if float(value).is_integer() else value)
    text = "" if value is None else clean_text(str(value))
    if text.endswith(".0") and PLAIN_INTEGER.fullmatch(text[:-2]):  # pandas' 3 beside a gap.
        return text[:-2]
    return "" if text == "<NA>" else text


def label_key(value: Any) -> str | None:
    """What all spellings of a class share; None for a label that says it is unknown."""
    if type(value) is int:
        return str(value)
    key = category_name(value).casefold()
    if key[:1] == "+" and PLAIN_INTEGER.fullmatch(key[1:]):
        return key[1:]
    return None if key in _UNKNOWN_LABELS else _TRUTH.get(key, key)


def number_readings(text: str) -> dict[str, int | float]:
    """The number that `text` is under each decimal mark that fits it. A gap is NaN."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    text = UNIT.sub("", text, count=1).strip().lower() or text.strip()
    if text in GAPS:
        return {".": math.nan, ",": math.nan}
    text = _TRUTH.get(text, text)
    if text[-1] == "-" or text[0] + text[-1] == "()":  # As accountants write a loss.
        text = "-" + text[:-1].removeprefix("(")
    readings: dict[str, int | float] = {}
    for decimal, (pattern, to_plain) in _NUMBERS.items():
        if pattern.fullmatch(text):
            whole, _, fraction = (plain := text.translate(to_plain)).partition(".")
            exact = len(whole) < 21 and whole.lstrip("+-").isdigit() and not fraction.strip("0")
            readings[decimal] = int(whole) if exact else float(plain)
    return readings


def parse_number(value: Any, decimal: str | None = None) -> int | float:
    """A finite number, or NaN for a gap; else a ValueError that says why."""
    if not isinstance(value, (int, float)):
        text = value if isinstance(value, str) else category_name(value)
        readings = number_readings(text)
        if not decimal and "," in text and len(set(readings.values())) > 1:
            raise ValueError(f"{text!r} {DECIMAL_DOUBT}; give a number, or train with --decimal")
        number = readings.get(decimal or ("." if "." in readings else ","), math.inf)
    else:
        number = value
    if abs(number) > 1e308:
        raise ValueError(f"{str(value)!r} is not a finite number")
    return number


def spelled_integer(text: str) -> int | None:
    """The integer id in `7`, or in an export's `7.0` or `1,007`. A rounded one is a ValueError."""
    if PLAIN_INTEGER.fullmatch(text):
        return int(text)
    if not _EXPORTED_INTEGER.fullmatch(text):
        return None
    value = Decimal(text.replace(",", ""))
    if "." in text and (abs(value) >= 2**53 or int(value.as_tuple().exponent) > 0):
        raise ValueError(f"the id {text} has been rounded by a float; export ids as text")
    return int(value) if value == int(value) else None


def convert_id(value: Any, text: bool) -> int | str:
    """`value` as a text or an integer id, without loss; else a ValueError that says why."""
    if isinstance(value, str):
        value = clean_text(value)
        if not value:
            raise ValueError("the id is blank")
        if text:
            return value
        if (number := spelled_integer(value)) is None:
            raise ValueError(f"the id {value!r} is text, but the known ids are integers")
        return number
    if isinstance(value, (float, np.floating)):
        if not float(value).is_integer():
            raise ValueError(f"{value} is not an id: ids are integers or text")
        if abs(np.spacing(value)) > 1:
            raise ValueError(f"the id {value} has been rounded by a float; give an integer or text")
    elif isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise ValueError(f"{value!r} is not an id: ids are integers or text")
    return str(int(value)) if text else int(value)


def reclass(labels: np.ndarray, classes: Any, wanted: Any) -> np.ndarray:
    """Labels, which are places in `classes`, as places in `wanted`, or -1 if it lacks one."""
    places = {label_key(value): place for place, value in enumerate(wanted)}
    return np.array([*(places.get(label_key(value), -1) for value in classes), -1], np.int64)[
        labels
    ]
