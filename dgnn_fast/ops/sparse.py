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
    """One Adagrad step on the named rows of an embedding table, in place.

    The cost is O(n k dim), whatever the size of the table. A repeated row gets the sum of its
    gradients.

    Args:
        table: float32 or float64 `[nodes, dim]`.
        squares: `[nodes]`, one accumulator of squared gradients for each row. Start it at zeros.
        ids: The rows to change, `[n]` or `[n, k]`, with -1 for none.
        grads: `[n, dim]`. Row `ids[i, j]` gets the gradient `weights[i, j] * grads[i]`.
        weights: `[n, k]`; ones by default.
        rate: The learning rate.
        epsilon: Where a row's accumulator starts, at the row's first step.
        noise: The bound of the uniform noise that a row gets before its first step.
        seed: With the row's id, decides that noise.

    Examples:
        >>> table, squares = torch.zeros(3, 1), torch.zeros(3)
        >>> ops.sparse_adagrad(table, squares, torch.tensor([1]), torch.ones(1, 1))
        >>> table.flatten()
        tensor([ 0.0000, -0.1000,  0.0000])
    """
    ids = ids.unsqueeze(1) if ids.dim() == 1 else ids
    _adagrad(table, squares, ids, grads, weights, rate, epsilon, noise, seed)
