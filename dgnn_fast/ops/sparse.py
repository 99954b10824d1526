"""An optimiser step whose cost follows the rows that it names."""

from torch import Tensor

from ._library import mutating

_adagrad = mutating("sparse_adagrad")


def sparse_adagrad(
    table: Tensor,
    squares: Tensor,
    ids: Tensor,
    grads: Tensor,
    weights: Tensor | None = None,
    rate: float = 0.1,
    epsilon: float = 1e-8,
    noise: float = 0.0,
    seed: int = 0,
) -> None:
    """One Adagrad step on rows of `table` [nodes, d], with one accumulator each in `squares`.

    `ids` is [n] or [n, k], with -1 for none. Row `ids[i, j]` gets the gradient
    `weights[i, j] * grads[i]`, and a repeated row the sum. An accumulator that is still 0 starts at
    `epsilon`, and its row first gets uniform noise up to `noise`, as `seed` and its id decide.
    """
    ids = ids.unsqueeze(1) if ids.dim() == 1 else ids
    _adagrad(table, squares, ids, grads, weights, rate, epsilon, noise, seed)
