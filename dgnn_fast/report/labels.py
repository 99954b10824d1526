"""The confusion matrix of a label run, as the rows of a table."""

from typing import Any

import numpy as np

MOST_CLASSES_SHOWN = 16


def confusion_table(confusion: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """The header, and a row for each true class. Past a limit the rarest classes share one."""
    counts, names = np.array(confusion["counts"]), list(confusion["classes"])
    if len(names) > MOST_CLASSES_SHOWN:
        shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[: MOST_CLASSES_SHOWN - 1])
        groups = np.eye(len(names), dtype=int)[:, shown]
        groups = np.column_stack((groups, 1 - groups.sum(axis=1)))
        counts, names = groups.T @ counts @ groups, [*(names[c] for c in shown), "any other"]
    rows = [
        [f"is {name}", *(f"{count:,}" for count in row)]
        for name, row in zip(names, counts.tolist(), strict=True)
    ]
    return ["test labels", *(f"called {name}" for name in names)], rows
