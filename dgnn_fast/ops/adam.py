"""The op under `training.optimizer.FlatAdam`."""

from ._library import mutating

adam_step = mutating("adam_step")
