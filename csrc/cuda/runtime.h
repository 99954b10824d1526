// Everything that the kernels need from CUDA, CUB and torch. Tests swap in a header of the same
// name to run the kernels on the host.
#pragma once

#include <cuda_runtime.h>
#include <torch/csrc/stable/accelerator.h>

#include "core/call.h"

#define DGNN_DISPATCH_KEY CUDA

namespace dgnn {
inline namespace gpu {

using torch::stable::accelerator::DeviceGuard;
using Stream = cudaStream_t;

constexpr int kWidestBlock = 1024;

void check_cuda(cudaError_t status);

Stream current_stream(int32_t device);

// Zeroed memory that the host and every device can write. It is never freed.
void* shared_with_host(size_t bytes);

// A stable sort by the low `bits` of each key.
void sort_pairs(const Call& call, Stream stream, const uint64_t* keys, uint64_t* sorted_keys,
                const int64_t* values, int64_t* sorted_values, int count, int bits);

void running_sum(const Call& call, Stream stream, const uint8_t* values, int* sums, int count);

inline void set_bytes(Stream stream, void* start, int byte, size_t bytes) {
  check_cuda(cudaMemsetAsync(start, byte, bytes, stream));
}

template <typename... Arguments>
void launch_kernel(void (*kernel)(Arguments...), int64_t blocks, int threads, Stream stream,
                   Arguments... arguments) {
  kernel<<<static_cast<unsigned>(blocks), threads, 0, stream>>>(arguments...);
  check_cuda(cudaGetLastError());
}

}  // namespace gpu
}  // namespace dgnn
