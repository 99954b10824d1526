#include "cuda/runtime.h"

#include <dlfcn.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace dgnn {
inline namespace gpu {
namespace {

// CUB first says how much scratch memory it needs, and then runs.
template <typename Algorithm>
void run_cub(const Call& call, const Algorithm& algorithm) {
  size_t bytes = 0;
  check_cuda(algorithm(nullptr, bytes));
  const Buffer<char> scratch = call.buffer<char>(static_cast<int64_t>(bytes) + 1);
  check_cuda(algorithm(scratch.data, bytes));
}

}  // namespace

void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) {
    // This library has its own copy of the runtime, which would report the error again at the next
    // launch: after a failed capture, that is the step that runs in the graph's place.
    cudaGetLastError();
    throw std::runtime_error(std::string("dgnn_fast: CUDA error: ") + cudaGetErrorString(status));
  }
}

// Looked up late, so that this library builds and loads beside a torch without CUDA.
Stream current_stream(int32_t device) {
  using Lookup = AOTITorchError (*)(int32_t, void**);
  static const Lookup lookup = [] {
    void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    void* symbol = library ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
    if (!symbol) throw std::runtime_error("dgnn_fast: this torch was built without CUDA");
    return reinterpret_cast<Lookup>(symbol);
  }();
  void* stream;
  TORCH_ERROR_CODE_CHECK(lookup(device, &stream));
  return static_cast<Stream>(stream);
}

void* shared_with_host(size_t bytes) {
  // The first call may come while a graph is captured, which otherwise forbids allocation.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check_cuda(cudaThreadExchangeStreamCaptureMode(&mode));
  void* memory;
  const cudaError_t status =
      cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable);
  check_cuda(cudaThreadExchangeStreamCaptureMode(&mode));
  check_cuda(status);
  return memset(memory, 0, bytes);
}

void sort_pairs(const Call& call, Stream stream, const uint64_t* keys, uint64_t* sorted_keys,
                const int64_t* values, int64_t* sorted_values, int count, int bits) {
  run_cub(call, [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted_keys, values, sorted_values,
                                           count, 0, bits, stream);
  });
}

void running_sum(const Call& call, Stream stream, const uint8_t* values, int* sums, int count) {
  run_cub(call, [&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, values, sums, count, stream);
  });
}

}  // namespace gpu
}  // namespace dgnn
