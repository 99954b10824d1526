"""Imports run one way."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "dgnn_fast"
# A part may import those of later lines. A module belongs to the longest name that leads its own.
LAYERS = [
    "__init__ __main__",
    "cli",
    "testing",
    "detection",
    "training",
    "serving",
    "predictors runs report",
    "evaluation",
    "models pyg",
    "runtime nn",
    "ops data",
    "settings",
    "registry",
    "errors jsonable _build",
]
DEPTH = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}


def part_of(module):
    return max((part for part in DEPTH if f"{module}.".startswith(f"{part}.")), key=len)


def test_no_part_imports_one_above_or_beside_it():
    crossings = set()
    for file in PACKAGE.rglob("*.py"):
        own = part_of(".".join(file.relative_to(PACKAGE).with_suffix("").parts))
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and f"{node.module}.".startswith("dgnn_fast."):
                names = {f"{node.module}.{name.name}".split(".", 1)[1] for name in node.names}
                crossings |= {(own, part_of(name)) for name in names - {"__version__"}}
    assert ("cli", "training") in crossings
    assert {(a, b) for a, b in crossings if a != b and DEPTH[a] >= DEPTH[b]} == set()
