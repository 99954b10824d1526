"""What a user may choose for a training run. Imports nothing heavy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The keywords of `fit` and the options of `train`. `None` means the preset's value."""

    model: str = "dgnn-mn"
    task: str = "link"
    preset: str = "default"
    protocol: str = "default"
    validation: float = 0.15
    test: float = 0.15
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int | None = None
    width: int | None = None
    dropout: float | None = None
    seed: int = 0
    device: str = "auto"
    precision: str = "float32"
    refit: bool = False
    label_delay: str | float | None = None

    # Streams.
    mails: int | None = None
    neighbors: int | None = None
    hops: int | None = None
    decay: float | None = None
    memory: bool = True
    positions: bool = True
    max_pairs: int | None = None

    # Snapshots.
    every: str | float | None = None
    window: int | None = None
