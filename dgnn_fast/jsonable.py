"""Strict JSON from values that may hold NumPy types, NaN or infinities."""

import json
import math
from typing import Any


def to_json(value: Any, indent: int | None = None) -> str:
    """A number that is not finite becomes null, since other parsers refuse `NaN`."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False, default=str)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
