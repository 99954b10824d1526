"""What the examples share: their command line, and their last line of output."""

import argparse

import dgnn_fast
from dgnn_fast.data.generate import demo_stream


def arguments(description):
    """The events, and keywords for `fit`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", nargs="?", help="a file of events; by default a generated stream")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--protocol", default="default")
    options = vars(parser.parse_args())
    data = options.pop("data")
    return dgnn_fast.read_events(data) if data else demo_stream(), options


def report(model):
    print(f"test AP {model.metrics['test']['ap']:.4f}")
