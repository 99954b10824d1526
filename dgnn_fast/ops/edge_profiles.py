"""Running summaries of each node's edge features. CPU only, and without gradients."""

from typing import Any

from torch import Tensor

from dgnn_fast.ops._library import pure


def row_size(dim: int) -> int:
    """Six vectors and two counts; see csrc/history/profiles.cpp."""
    return 6 * dim + 2


def output_size(dim: int) -> int:
    """Four matches, each as a product and a distance, and four vectors."""
    return 8 + 4 * dim


def _output_shape(rows: Tensor, *arguments: Any) -> Tensor:
    features, _, candidates = arguments[4:7]
    return rows.new_empty((*candidates.shape, output_size(features.shape[1])))


edge_profiles_advance = pure("edge_profiles_advance", _output_shape)
edge_profiles_delete = pure("edge_profiles_delete", lambda *_: None)
