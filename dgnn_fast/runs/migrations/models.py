"""Saved models of earlier formats."""

from typing import Any

import numpy as np


def from_format_1(settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Convert both in place."""
    live = state.pop("live")
    journal, engine = live["journal"], live["engine"]
    journal["seen_events"] = journal.pop("ledger")
    state.update(
        provenance=state.pop("origin"),
        schema=live["terms"],
        watermark=live["present"],
        journal=journal,
        predictor=engine["run"] | {"edge_encoder": engine["edge_encoder"]}
        if "run" in engine
        else _stream(engine),
        counts=live["counts"],
    )
    if labels := state["predictor"]["labels"]:
        state["predictor"]["labels"] = _labels(labels)
    for chosen in (settings, state["provenance"]["job"]):
        chosen |= {name: None for name in ("memory", "positions") if chosen.get(name)}


def _stream(engine: dict[str, Any]) -> dict[str, Any]:
    """Its network is the paper's, alone or as a correction to pair history."""
    history, network = (engine["predictor"].get(part) for part in ("history", "network"))
    labels, scores = engine.get("labels"), True
    if network:
        network["key"] = "dgnn-mn/paper"
        scores = not history or any(
            network["network"][f"scorer.{k}"].any() for k in ("weight", "bias")
        )
    return {
        "history": history,
        "head": history and history.get("head"),
        "window": history and history.get("window"),
        "network": network,
        "network_scores": scores,
        "edge_encoder": engine["edge_encoder"],
        "node_encoder": engine.get("node_encoder"),
        "labels": labels and labels["inputs"] | {"classifier": labels["classifier"]},
        "node_features": labels["inputs"]["node_features"] if labels else np.empty((0, 0), "f4"),
    }


def _labels(labels: dict[str, Any]) -> dict[str, Any]:
    """Its classifier is a perceptron alone, and its label counts do not fade."""
    weights = dict(labels["classifier"])
    prior, cut = (np.asarray(weights.pop(name), "f8") for name in ("log_prior", "decision_bias"))
    blend = {"columns": np.arange(len(weights["mean"])), "perceptron": weights, "trees": None}
    blend |= {"weights": np.array([1.0, 0.0]), "bias": prior, "recipe": {}}
    classifier: dict[str, Any] = {
        "parts": None,
        "fresh": blend,
        "ahead": None,
        "longest_pause": 0.0,
    }
    if earlier := labels["earlier"]:
        sums = np.asarray(earlier["counts"], "f8")[:, None]
        earlier = {
            "delay": earlier["delay"],
            "counts": {"rates": np.zeros(1), "sums": sums, "stamps": np.zeros(len(sums))},
            "latest": np.asarray(earlier["latest"], "i8"),
            "pair_keys": earlier["pair_keys"],
            "pair_latest": np.asarray(earlier["pair_labels"], "i8"),
            "log": earlier["waiting"],
            "folded": 0,
            "first": 1,
        }
    classifier["decision_bias"] = cut
    return {"kind": labels["kind"], "earlier": earlier, "context": None, "classifier": classifier}
