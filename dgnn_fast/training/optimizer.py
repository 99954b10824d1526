"""The optimiser of every training loop."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from dgnn_fast.ops.adam import adam_step
from dgnn_fast.runtime import ranks


class FlatAdam:
    """AdamW on one flat vector, so that a step is one kernel and, across ranks, one exchange.

    The parameters become views of that vector: move the model to its device first.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.weights = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        parts = self.weights.split([parameter.numel() for parameter in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.data = part.view_as(parameter)
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.steps = self.weights.new_zeros((), dtype=torch.int64)
        self._rate = self.weights.new_full((), lr, dtype=torch.float64)
        self.weight_decay = weight_decay

    @property
    def learning_rate(self) -> float:
        return float(self._rate)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._rate.fill_(rate)

    def step(self, loss: Tensor | None, shared: bool = True) -> None:
        """Step on the sum of the ranks' losses; None is a rank with no share of this step.

        With `shared=False`, every rank has the whole loss, and nothing is exchanged.
        """
        gradients = self.differentiate(loss)
        self.apply_gradients(ranks.all_reduce_async(gradients)() if shared else gradients)

    def differentiate(
        self, output: Tensor | None, output_gradient: Tensor | None = None
    ) -> Sequence[Tensor]:
        """The gradients of a loss, or of any output given the loss's gradient for it."""
        if output is None:
            return [torch.zeros_like(self.weights)]
        return torch.autograd.grad(output, self.parameters, output_gradient, materialize_grads=True)

    def apply_gradients(self, gradients: Sequence[Tensor]) -> None:
        state = self.weights, self.mean, self.square, self.steps
        adam_step(*state, gradients, self._rate, self.weight_decay)
        torch.autograd.graph.increment_version(self.parameters)

    def state_dict(self) -> dict[str, Tensor]:
        """The weights, the moments and the rate."""
        names = "weights", "mean", "square", "steps", "_rate"
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(torch.as_tensor(state[name]))
