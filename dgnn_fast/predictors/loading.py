"""Makes the right kind of predictor from its saved state."""

from typing import Any

import torch

from dgnn_fast.predictors.base import Predictor
from dgnn_fast.predictors.snapshots.predictor import SnapshotPredictor
from dgnn_fast.predictors.stream.predictor import StreamPredictor
from dgnn_fast.settings import Settings


def load_predictor(state: dict[str, Any], settings: Settings, device: torch.device) -> Predictor:
    if settings.snapshots:
        return SnapshotPredictor.from_state_dict(state, device)
    return StreamPredictor.from_state_dict(state, device, settings.model)
