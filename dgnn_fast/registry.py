"""Our networks for streams, by the key that saved runs hold. Imports each at its first use."""

from importlib import import_module
from typing import Any

# A key is a `--model`, with `/PRESET` after it for any preset but the default.
NETWORKS = {
    "dgnn-mn": "online_dgnn_mn.OnlineDGNNMN",
    "dgnn-mn/paper": "dgnn_mn.DGNNMN",
    "tgn": "tgn.TGN",
    "apan": "apan.APAN",
}
NETWORK_MODELS = tuple(key for key in NETWORKS if "/" not in key)


def network_class(key: str) -> Any:
    module, name = NETWORKS[key].split(".")
    return getattr(import_module(f"dgnn_fast.models.{module}"), name)
