"""An epoch of TGN and of APAN, at Wikipedia's size. Needs no data."""

import numpy as np
import pytest

from dgnn_fast.data import generate
from dgnn_fast.data.stream import Stream
from dgnn_fast.settings import Settings
from dgnn_fast.training.stream.network import new_epochs, new_network


@pytest.mark.parametrize("batch_size", [200, 2000])
@pytest.mark.parametrize("model", ["tgn", "apan"])
def test_generated_epoch(benchmark, finished, device, model, batch_size):
    events = generate.large_stream(110_232, 9227, features=172)
    train = Stream(events.src, events.dst, events.time, events.features.load()[0].astype("float32"))
    settings = Settings(model=model, batch_size=batch_size, device=str(device))
    epochs = new_epochs(new_network(train, events.num_nodes, None, settings), train, settings)
    negatives = np.random.default_rng(0).permutation(train.dst)
    benchmark.group = f"generated: Wikipedia's size, {model} at batch {batch_size:,}"
    benchmark.extra_info.update(system="dgnn_fast", events=len(train))
    benchmark.pedantic(finished(lambda: epochs.run(negatives)), rounds=3, warmup_rounds=1)
