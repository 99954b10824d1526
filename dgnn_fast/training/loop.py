"""When to stop training."""

from dataclasses import dataclass


@dataclass
class EarlyStopping:
    """Follows a validation figure, where higher is better. Its fields are its whole state."""

    patience: int
    best: float | None = None
    best_epoch: int = 0
    epoch: int = 0
    excused: int = 0  # epochs since the best that do not count against the patience

    def improved(self, epoch: int, figure: float) -> bool:
        """Record an epoch's figure, and say whether it is the best so far."""
        self.epoch = epoch
        if self.best is None or figure > self.best:
            self.best, self.best_epoch, self.excused = figure, epoch, 0
        return self.best_epoch == epoch

    @property
    def exhausted(self) -> bool:
        """Whether `patience` epochs have passed with no gain."""
        return self.epoch - self.best_epoch - self.excused >= self.patience
