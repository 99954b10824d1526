#!/usr/bin/env bash
# Compiles the CUDA sources for the host, and runs the op tests on them in place of the CPU kernels.
# Usage: run.sh plain|address|thread [pytest arguments]. The last two add that sanitizer.
set -euo pipefail
cd "$(dirname "$0")/../.."
mode=$1
shift
build=build/cuda-on-host-$mode
flags=-O0
launcher=()
selection=(python_tests/ops -m "not cpu_kernels")
if [ "$mode" != plain ]; then
  flags="-O0 -g1 -fsanitize=$mode"
  runtime=lib${mode:0:1}san.so
  # ThreadSanitizer needs a fixed address layout; Python itself leaks by design.
  launcher=(setarch -R env ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1
    "LD_PRELOAD=$(c++ -print-file-name="$runtime") $(c++ -print-file-name=libstdc++.so)")
  selection=(python_tests/ops -m "sanitized and not cpu_kernels" --capture=sys)
fi
torch_root=$(python -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
cmake -S . -B "$build" -G Ninja --log-level=WARNING -DTORCH_ROOT="$torch_root" \
  -DDGNN_CUDA_ON_HOST="$PWD/python_tests/cuda_on_host" -DCMAKE_CXX_FLAGS="$flags" -DDGNN_WERROR=ON
cmake --build "$build"
OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 "${launcher[@]}" "$(python -c 'import sys; print(sys.executable)')" \
  -m pytest -q --cuda-on-host "$build/_ops_cuda_on_host.so" "${selection[@]}" "$@"
