"""What a cell of text looks like. These only classify; `cells` and `times` convert."""

import re

from dgnn_fast.data.dates import MONTH

_MONTH = MONTH + "[a-z]*"
# Loose on purpose: a column of these must parse as numbers, or the reader stops at the odd one.
NUMBER = re.compile(
    r"[(+\-−]?(?:(?:\d+|\d{1,3}(?:[.,'’ \u00a0\u202f]\d{3})+)(?:[.,]\d*)?|[.,]\d+)"
    r"(?:e[+-]?\d+)?[)-]?",
    re.IGNORECASE,
)
WITH_UNIT = re.compile(rf"{NUMBER.pattern} [^\W\d]{{1,5}}")
IP_ADDRESS = re.compile(r"(?:(?:[01]?\d?\d|2[0-4]\d|25[0-5])(?:\.|$)){4}")
VECTOR = re.compile(r"\[? ?[-+.\deE]+(?:, ?[-+.\deE]+)+ ?\]?")
TIME_OF_DAY = re.compile(
    r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m|z|[+-][\d:]+)?", re.IGNORECASE
)
DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d{{8}}(?=T\d{{4}})|(?:[a-z]{{3,9}},? )?(?:\d\d?\.?[-/ ]?{_MONTH}[-/ ,]*\d{{2,4}}"
    rf"|{_MONTH} +\d\d?,? \d{{2,4}}))(?:(?:[-T_:]|,? +)?\d*:.*|T\d.*|[-T_:]\d.*|,? +\d.*)?",
    re.IGNORECASE,
)
_KINDS = {
    "text": IP_ADDRESS,
    "number": NUMBER,
    "date": DATE,
    "clock": TIME_OF_DAY,
    "vector": VECTOR,
}


def looks_like(cell: str) -> str:
    """One of number, date, clock, vector and text."""
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(cell)), "text")
