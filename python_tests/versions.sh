#!/usr/bin/env bash
# Builds and tests in an environment of its own, with the oldest version of each dependency that
# pyproject.toml allows, or with the newest. It downloads a CUDA torch, so it is not part of CI.
# Usage: python_tests/versions.sh oldest|newest [pytest options]
# VENV names an environment to keep and use again.
set -euo pipefail
cd "$(dirname "$0")/.."
case "${1:-}" in
  oldest) bound='==' ;;
  newest) bound='>=' ;;
  *) echo "usage: $0 oldest|newest [pytest options]" >&2 && exit 2 ;;
esac
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
venv=$(realpath -m "${VENV:-$scratch/venv}")
[ -x "$venv/bin/python" ] || python3 -m venv "$venv"
PATH=$venv/bin:$PATH
unset PYTHONPATH

python - "$bound" >"$scratch/requirements.txt" <<'PYTHON'
import sys
import tomllib
from pathlib import Path

project, bound = tomllib.loads(Path("pyproject.toml").read_text())["project"], sys.argv[1]
for line in project["dependencies"]:
    print(line.replace(">=", bound))
for line in project["optional-dependencies"]["test"]:
    # py-tgb needs a newer NumPy than we do. Its tests skip without it.
    if bound == ">=" or not line.startswith("py-tgb"):
        print(line)
PYTHON
pip install --quiet --upgrade --requirement "$scratch/requirements.txt"

# In a copy, so that the checkout keeps the binaries that it has.
mkdir "$scratch/source"
git ls-files -z | xargs -0 cp --parents --target-directory "$scratch/source"
cd "$scratch/source"
DGNN_FAST_CUDA=0 pip install --quiet --no-deps --editable .
pip freeze | grep -iE "^($(sed 's/[=>].*//' ../requirements.txt | paste -sd '|'))=="
python -m pytest "$@"
