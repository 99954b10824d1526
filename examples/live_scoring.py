"""Train on the past, reload the run, then score each new event before taking it in."""

import tempfile
from pathlib import Path

import numpy as np
from common import arguments

import dgnn_fast

events, options = arguments(__doc__)
cut = int(0.85 * len(events))
with tempfile.TemporaryDirectory() as folder:
    dgnn_fast.fit(events[:cut], test=0, **options).save(Path(folder) / "run")
    model = dgnn_fast.load(Path(folder) / "run")

arriving = events[cut : cut + 300].to_frame()[["src", "dst", "time"]]
scores = []
for src, dst, t in arriving.itertuples(index=False):
    scores.append(model.score(src, dst, t)[0])
    model.observe(src, dst, t)

print("The least expected events:")
print(arriving.assign(score=scores).nsmallest(3, "score").to_string(index=False))
print(f"Likely next partners of {src}:")
print(model.recommend(src, model.now, k=3))
print(f"median probability {np.median(scores):.4f}")
