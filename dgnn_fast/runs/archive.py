"""Nested dicts and lists of tensors, arrays and JSON values, as one checked safetensors file."""

from __future__ import annotations

import json
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

_TREE = "tree"


class DamagedArchiveError(Exception):
    """The file is not what `write_archive` wrote."""


def write_archive(path: Path, state: Any) -> None:
    arrays: dict[str, np.ndarray] = {}
    tree = json.dumps(_flatten(state, "state", arrays))
    arrays[_TREE] = np.frombuffer(tree.encode(), np.uint8)
    try:
        save_file(arrays, path, metadata={"crc32": _checksum(arrays)})
    except SafetensorError as error:  # How it reports a full disk.
        raise OSError(str(error)) from error


def read_archive(path: Path) -> Any:
    """The state as it was written, with every tensor on the CPU."""
    try:
        with safe_open(path, "numpy", backend="pread") as file:  # A map would double the memory.
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            recorded = (file.metadata() or {}).get("crc32")
    except (SafetensorError, TypeError) as error:
        raise DamagedArchiveError(f"{path.name} cannot be read ({error})") from error
    if recorded != _checksum(arrays):
        raise DamagedArchiveError(f"{path.name} does not match its checksum")
    return _rebuild(json.loads(arrays[_TREE].tobytes()), arrays)


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    crc = 0
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype.str}{array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return str(crc)


def _flatten(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """JSON in which each object is tagged with what it stands for."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        if tensor.dtype == torch.bfloat16:  # NumPy has no such type.
            return {"bfloat16": _keep(tensor.view(torch.int16).numpy(), name, arrays)}
        return {"tensor": _keep(tensor.numpy(), name, arrays)}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf":
            return {"array": _keep(value, name, arrays)}
        raise TypeError(f"{name}: an array of {value.dtype} cannot be saved")
    if isinstance(value, dict):
        return {"dict": [[k, _flatten(v, f"{name}.{k}", arrays)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [
            item if isinstance(item, str | int) else _flatten(item, f"{name}.{place}", arrays)
            for place, item in enumerate(value)
        ]
        return {"tuple": items} if isinstance(value, tuple) else items
    return value.item() if isinstance(value, np.generic) else value


def _keep(array: np.ndarray, name: str, arrays: dict[str, np.ndarray]) -> str:
    while name in arrays:
        name += "'"
    arrays[name] = np.asarray(array, order="C")
    return name


def _rebuild(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return [_rebuild(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    if tag == "dict":
        return {key: _rebuild(item, arrays) for key, item in body}
    if tag == "tuple":
        return tuple(_rebuild(body, arrays))
    array = np.require(arrays[body], requirements="W")
    if tag == "array":
        return array

    import torch

    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tag == "bfloat16" else tensor
