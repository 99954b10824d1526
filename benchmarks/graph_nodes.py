"""Counts the nodes of one captured training step, with no GPU.

    python_tests/cuda_on_host/run.sh plain
    python -m benchmarks.graph_nodes build/cuda-on-host-plain/_ops_cuda_on_host.so

The step is captured on the tests' mock GPU, at Wikipedia's sizes. Our own kernels and memsets are
counted as the host build launches them. A torch op counts as one kernel unless it is listed below,
so a product that cuBLAS splits in two would add a node on a real card.
"""

import argparse
import ctypes
from collections import Counter

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from dgnn_fast.data.stream import Stream
from dgnn_fast.settings import Settings
from dgnn_fast.training.stream.network import new_epochs, new_network
from dgnn_fast.training.stream.step import graphed_observe
from python_tests.gpu.mock import mock_gpu

NODES, FEATURES = 9227, 172
TARGET = 100
MODELS = {
    "paper": {"preset": "paper"},
    "default": {},
    "apan": {"model": "apan"},
    "tgn": {"model": "tgn"},
}
TORCH_KERNELS = {
    **dict.fromkeys(("empty", "new_empty", "empty_like", "_unsafe_view"), 0),
    "native_layer_norm_backward": 2,
    "slice_backward": 2,
    "select_backward": 2,
}


def count_nodes(library: str, batch_size: int, options: dict[str, str]) -> Counter[str]:
    """The nodes of the step's graph, by op."""
    launches = ctypes.c_int64.in_dll(ctypes.CDLL(library), "dgnn_launches")
    # Three batches: the first warms up, the second is captured, and the last is not observed.
    # Launches depend on sizes alone, so a few nodes will do for the events.
    count = 2 * batch_size + 1
    ids = np.arange(count) % 3
    stream = Stream(ids, ids + 3, np.arange(float(count)), np.ones((count, FEATURES), np.float32))
    settings, nodes = Settings(batch_size=batch_size, device="cuda", **options), Counter()

    def run_op(op, arguments, keywords):
        before, name = launches.value, op._schema.name.partition("::")[2]
        results = op(*arguments, **keywords)
        if gpu.recording and op.namespace == "dgnn_fast":
            tensors = filter(torch.is_tensor, tree_leaves(arguments))
            copies = sum(not tensor.is_contiguous() for tensor in tensors)
            nodes[name] += launches.value - before + copies
        elif gpu.recording and not op.is_view:
            nodes[f"torch {name}"] += TORCH_KERNELS.get(name, 1)
        return results

    with mock_gpu() as gpu:
        gpu.run_op = run_op
        scorer = new_network(stream, NODES, None, settings)
        if scorer.network.feature_names:
            with graphed_observe(scorer):
                scorer.advance(stream)
        else:
            new_epochs(scorer, stream, settings).run(ids + 4)
    assert len(gpu.graphs) == 1
    return +nodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("library", help="the host build of the CUDA kernels")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["paper"])
    parser.add_argument("--batch-size", type=int, default=200)
    given = parser.parse_args()
    torch.ops.load_library(given.library)
    for model in given.models:
        nodes = count_nodes(given.library, given.batch_size, MODELS[model])
        ours = sum(count for name, count in nodes.items() if not name.startswith("torch"))
        print(f"{model}: {nodes.total()} nodes, {ours} of them ours")
        print("  " + ", ".join(f"{name} {count}" for name, count in nodes.most_common()))
        if (model, given.batch_size) == ("paper", 200) and nodes.total() > TARGET:
            raise SystemExit(f"the target is at most {TARGET}")


if __name__ == "__main__":
    main()
