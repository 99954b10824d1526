"""The default model with a stale history: `python -m benchmarks.once_a_batch`.

It is trained as usual. In the test, all its state stops at the start of each batch of 200.
"""

from __future__ import annotations

import argparse
import os
from typing import Any
from unittest import mock

from benchmarks.accuracy import FILES, RECORDS, print_header, print_row, runs, spread
from dgnn_fast.evaluation.protocol import BATCH, Protocol

_test = Protocol.test


def _stale_test(protocol: Protocol, scorer: Any, **options: Any) -> dict[str, Any]:
    return _test(protocol, scorer, **options | {"batch": BATCH})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = parser.parse_args().seeds
    if "DGNN_FAST_DATA" not in os.environ:
        parser.error(f"set DGNN_FAST_DATA to a folder with {', '.join(FILES[n] for n in RECORDS)}")
    print_header(("data", "metric (%)", "default, once a batch", "record"))
    with mock.patch.object(Protocol, "test", _stale_test):
        for name, records in RECORDS.items():
            tests = [run["test"] for run in runs(name, seeds, protocol="dyglib")]
            assert all(f"batch of {BATCH}" in test["freshness"] for test in tests)
            for figure, record in records.items():
                print_row((name, figure, spread([test[figure] for test in tests]), str(record)))


if __name__ == "__main__":
    main()
