"""Resident memory of the default model as it observes 10 million events on 20,000 pairs.

Usage: python -m benchmarks.live_memory. Fails if memory grows over the second half.
"""

import sys

import numpy as np
import psutil

import dgnn_fast

NODES, PAIRS, MILLIONS, EVENTS_PER_CALL = 2000, 20_000, 10, 5000
ALLOWED_GROWTH = 1.03


def main():
    rng = np.random.default_rng(0)
    src, dst = rng.integers(NODES, size=(2, PAIRS))
    model = dgnn_fast.fit(
        {"src": src, "dst": dst, "time": np.arange(PAIRS)}, epochs=1, device="cpu"
    )
    print("| events observed | resident MB, highest after a call |\n| --- | --- |")
    resident, process = [], psutil.Process()
    for million in range(1, MILLIONS + 1):
        resident.append(0)
        for _ in range(10**6 // EVENTS_PER_CALL):
            pairs, now = rng.integers(PAIRS, size=EVENTS_PER_CALL), model.now
            model.score(src[pairs[:10]], dst[pairs[:10]], now)
            model.observe(src[pairs], dst[pairs], now + np.arange(EVENTS_PER_CALL))
            resident[-1] = max(resident[-1], process.memory_info().rss / 1e6)
        print(f"| {million},000,000 | {resident[-1]:.0f} |", flush=True)
    if max(resident) > ALLOWED_GROWTH * max(resident[: MILLIONS // 2]):
        sys.exit("memory grew over the second half")


if __name__ == "__main__":
    main()
