#!/usr/bin/env bash
# Installs the last commit as users would, each way in a new environment outside the checkout, and
# runs the demo and a training there. It downloads a CUDA torch, so it is not part of CI.
# Usage: python_tests/installs.sh EVENTS_FILE [CPU_TORCH_REQUIREMENT]
set -euo pipefail
data=$(realpath "$1")
cpu_torch=${2:-torch==2.13.0}
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

fresh() {
  rm -rf env
  python3 -m venv env
  [ $# = 0 ] || env/bin/pip install --quiet "$@"
}

use() {
  local started=$SECONDS
  env/bin/pip install --quiet "$2"
  echo "== $1: installed in $((SECONDS - started)) s"
  env/bin/dgnn-fast info | grep -E '^(torch|backends) '
  env/bin/dgnn-fast demo 2>&1 | grep '^ap '
  env/bin/dgnn-fast train "$data" --out run --overwrite 2>&1 | grep '^ap '
  env/bin/dgnn-fast evaluate run "$data" 2>&1 | grep '^ap '
}

git clone --quiet "$checkout" source
fresh build "$cpu_torch"
env/bin/python -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }

fresh "$cpu_torch"
use "a wheel, with CPU torch" dist/*.whl
fresh "$cpu_torch"
DGNN_FAST_CUDA=0 use "a git URL, with CPU torch" "git+file://$checkout"
fresh
use "an sdist, with no torch" dist/*.tar.gz
env/bin/pip uninstall --quiet --yes dgnn_fast
use "the wheel, with the torch that pip chose" dist/*.whl
