"""Saved detectors of earlier formats."""

from typing import Any


def from_format_1(settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Convert both in place."""
