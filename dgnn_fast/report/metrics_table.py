"""A run's test figures as the rows of a table, for the report and the terminal alike."""

from typing import Any

MEANINGS = {
    "ap": "average precision",
    "auc": "area under the ROC curve",
    "new_node_ap": "AP on events with an end unseen in training",
    "historical_ap": "AP against pairs that met earlier",
    "inductive_ap": "AP against pairs first seen in the test period",
    "new_node_auc": "AUC on events with an end unseen in training",
    "historical_auc": "AUC against pairs that met earlier",
    "inductive_auc": "AUC against pairs first seen in the test period",
    "mrr": "mean reciprocal rank",
    "batched_mrr": "MRR with history stopped at each batch's start",
    "hits_at_10": "share of true partners ranked in the top 10",
    "ndcg_at_10": "the same, with lower places counting less",
    "new_pair_hits_at_10": "hits@10 of first meetings, among the nodes not yet met",
    "ahead_ap": "AP when new events are taken in only now and then",
    "map": "mean over snapshots of the AP over pairs",
    "precision": "share of the rarest class's verdicts that are right",
    "recall": "share of the rarest class that is found",
    "micro_f1": "share of labels predicted rightly",
    "macro_f1": "mean F1 of the classes",
    "minority_f1": "F1 of the rarest class",
    "majority_rate": "micro-F1 of always naming the commonest class",
    "nmi": "agreement of k-means clusters with the labels",
    "mean_cosine": "between different nodes; lower is better, and near 1 means collapsed",
}
NOTE_NAMES = {
    "ap_class": "the rarest class",
    "ahead": "for ahead_ap",
    "freshness": "each prediction sees",
}


def metrics_table(metrics: dict[str, Any], model: str) -> tuple[list[str], list[list[Any]]]:
    """The header and a row for each figure, with the model's value and then each baseline's."""
    baselines = metrics.get("baselines") or {}
    if "test_std" in metrics:
        baselines = {f"± over {len(metrics['seeds'])} seeds": metrics["test_std"], **baselines}
    figures = dict(metrics.get("test") or {})
    if "mean_cosine" in metrics:
        figures["mean_cosine"] = metrics["mean_cosine"]
    rows = [
        [name, value, *(other.get(name) for other in baselines.values()), MEANINGS.get(name, "")]
        for name, value in figures.items()
        if value is None or (isinstance(value, int | float) and not isinstance(value, bool))
    ]
    return ["test", model, *baselines, "meaning (higher is better)"], rows


def metrics_notes(metrics: dict[str, Any]) -> list[str]:
    """How the figures were taken, where the run says."""
    test = metrics.get("test") or {}
    notes = [
        f"{NOTE_NAMES.get(name, name)}: {value}"
        for name, value in test.items()
        if isinstance(value, str)
    ]
    if metrics.get("correction_kept") is False:
        notes.append("the network gained nothing on validation, so pair history alone scores links")
    return notes
