"""The op under `tasks.optimizer.FlatAdam`."""

from ._library import mutating

adam_step = mutating("adam_step")
