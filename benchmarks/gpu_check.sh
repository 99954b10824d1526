#!/usr/bin/env bash
# On a machine with a GPU and no network: builds, tests, runs compute-sanitizer and the benchmarks,
# and prints one summary. Each stage has a time limit, and they add up to under 10 minutes.
# Set DGNN_FAST_DATA for the Wikipedia timings. Logs go to $OUT, or to build/gpu-check.
set -uo pipefail
cd "$(dirname "$0")/.."
logs=${OUT:-build/gpu-check}
python=${PYTHON:-python3}

if ! architecture=$("$python" -c \
  'import torch; print("%d%d" % torch.cuda.get_device_capability())' 2>/dev/null); then
  echo "gpu_check: torch sees no GPU" >&2
  exit 1
fi

mkdir -p "$logs"
summary="| stage | result | seconds |"$'\n'"| --- | --- | --- |"
failed=0
stage() {
  local name=$1 limit=$2 started=$SECONDS result=passed
  shift 2
  if ! timeout "$limit" "$@" >"$logs/$name.out" 2>"$logs/$name.err"; then
    result="FAILED, see $logs/$name.out and .err"
    failed=1
    tail -n 25 "$logs/$name.out" "$logs/$name.err"
  fi
  summary+=$'\n'"| $name | $result | $((SECONDS - started)) |"
}

stage build 100 env DGNN_FAST_CUDA=1 CUDAARCHS="$architecture-real" "$python" setup.py build_ext --inplace
if [ "$failed" = 0 ]; then
  # The trial that `--device auto` runs. Later stages go on whatever it says, to show more.
  export DGNN_FAST_GPU_CHECK=0
  stage trial 60 "$python" -m dgnn_fast.runtime.trial cuda:0
  stage tests 100 "$python" -m pytest -q -k cuda python_tests
  # Without torch's cache, each tensor is an allocation whose bounds the sanitizer knows.
  stage compute-sanitizer 70 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
    compute-sanitizer --error-exitcode 1 "$python" -m pytest -q -k cuda -m sanitized python_tests/ops
  stage benchmarks 240 "$python" -m benchmarks.report --native benchmarks/bench_training.py \
    benchmarks/bench_ops.py --device cuda \
    -k "bandwidth or (test_op and 100 and not compiled) or large_batch or generated or (test_training and 172 and not drop) or (whole_default and UCI)"
fi

"$python" -c 'import torch; print(torch.cuda.get_device_name(), "with torch", torch.__version__)'
printf '%s\n\n' "$summary" | tee "$logs/summary.md"
[ ! -f "$logs/benchmarks.out" ] || tee -a "$logs/summary.md" <"$logs/benchmarks.out"
echo "
Targets on an H100, for Wikipedia with 172 features: 0.3 s an epoch at batch 200, 0.1 s at batch
2,000, and 10× PyG's TGN. For bandwidth: 0.60× or more."
exit "$failed"
