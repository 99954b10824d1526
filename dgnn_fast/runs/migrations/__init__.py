"""Turns the saved state of an earlier format into today's, before anything else reads it."""

from typing import Any

from dgnn_fast.runs.migrations import detectors, models


def from_format_1(kind: str, settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Convert both in place."""
    if kind != "stream":
        holder = state["monitor"] if kind == "detector" else state["live"]["engine"]["run"]
        inputs = holder["encoder"]["inputs"]
        inputs["paper_variant"] = inputs.pop("literal")
    (detectors if kind == "detector" else models).from_format_1(settings, state)
