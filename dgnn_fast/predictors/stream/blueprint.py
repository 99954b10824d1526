"""Which network a run has, and the arguments that make it again."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from dgnn_fast.errors import InputError
from dgnn_fast.models.base import StreamModel
from dgnn_fast.registry import network_class
from dgnn_fast.settings import Settings, flag

# The settings that go to a network's constructor.
OPTIONS = ("width", "dropout", "mails", "neighbors", "hops", "decay", "memory", "positions")
TRAINING_OPTIONS = ("batch_size", "learning_rate")  # These act whether it names them or not.


@dataclass(frozen=True)
class Blueprint:
    """`network` is a key of the registry, or the user's class. `config` holds JSON values."""

    network: Any
    config: dict[str, Any]

    @classmethod
    def of(cls, settings: Settings, edge_dim: int, node_dim: int, span: float) -> Blueprint:
        named = cls(settings.network, {})._parameters()
        config = {
            "edge_dim": edge_dim,
            "node_dim": node_dim,
            "time_scales": [span * 1e-6, span * 10],  # so that the unit of time cannot matter
            "seed": settings.seed,
        }
        for name in OPTIONS + TRAINING_OPTIONS:
            value = getattr(settings, name)
            if name in named:  # A default is recorded too, so that changing it cannot break a run.
                config[name] = named[name].default if value is None else value
            elif value is not None and name in OPTIONS:
                raise InputError(f"{flag(name, value)} has no effect on this network; leave it out")
        if missing := [name for name, value in config.items() if value is inspect.Parameter.empty]:
            raise InputError(
                f"{settings.model_name} has no default for {flag(missing[0])}; give one"
            )
        return cls(settings.network, config)

    @property
    def kind(self) -> type[StreamModel]:
        kind = network_class(self.network) if isinstance(self.network, str) else self.network
        if not issubclass(kind, StreamModel):
            raise InputError(f"{kind.__name__} must be a subclass of dgnn_fast.StreamModel")
        return kind

    def build(self, num_nodes: int, node_features: Any = None) -> StreamModel:
        """Nodes past those that `node_features` has rows for get zeros."""
        table = torch.zeros(num_nodes, self.config["node_dim"]) if self.config["node_dim"] else None
        if table is not None and node_features is not None:
            table[: len(node_features)] = torch.tensor(node_features)
        named, offered = self._parameters(), self.config | {"node_features": table}
        network = self.kind(num_nodes, **{k: v for k, v in offered.items() if k in named})
        network.num_nodes = num_nodes
        return network

    def _parameters(self) -> Any:
        return inspect.signature(self.kind).parameters
