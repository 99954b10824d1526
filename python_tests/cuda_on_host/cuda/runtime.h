// Stands in for csrc/cuda/runtime.h, so that a C++ compiler can build the real CUDA sources and run
// them on CPU tensors: a host thread for each thread of a block, and barriers for warps and
// blocks. It shows nothing about speed, or about races between blocks.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <numeric>
#include <thread>
#include <vector>

#include "core/call.h"

#define DGNN_DISPATCH_KEY CPU
#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(...)

namespace dgnn {
inline namespace gpu {

// Every block has this many threads here.
constexpr int kWidestBlock = 128;

// The kernels and memsets so far, each of which would be a node of a CUDA graph.
extern "C" {
__attribute__((visibility("default"), used)) inline int64_t dgnn_launches;
}

struct Index {
  unsigned x;
};

inline thread_local Index threadIdx, blockIdx;

// std::barrier spins, which is very slow with more threads than cores.
class Barrier {
 public:
  explicit Barrier(int threads) { pthread_barrier_init(&barrier_, nullptr, threads); }
  void wait() { pthread_barrier_wait(&barrier_); }

 private:
  pthread_barrier_t barrier_;
};

struct HostWarp {
  Barrier barrier{32};
  // Shuffles alternate between two sets of slots, so that one barrier each is enough.
  uint64_t slots[2][32];
};

struct HostBlock {
  explicit HostBlock(int threads) : warps(threads / 32), barrier(threads), gate(threads + 1) {
    for (int thread = 0; thread < threads; ++thread) {
      std::thread([this, thread] {
        threadIdx.x = thread;
        while (true) {
          gate.wait();
          job();
          gate.wait();
        }
      }).detach();
    }
  }

  std::vector<HostWarp> warps;
  Barrier barrier, gate;
  std::function<void()> job;
};

inline HostBlock* host_block;
inline thread_local int shuffle_turn;

inline void __syncwarp() { host_block->warps[threadIdx.x / 32].barrier.wait(); }

inline void __syncthreads() { host_block->barrier.wait(); }

inline void __threadfence_system() {}

template <typename T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  uint64_t* const slots = host_block->warps[threadIdx.x / 32].slots[shuffle_turn ^= 1];
  memcpy(&slots[threadIdx.x % 32], &value, sizeof(T));
  __syncwarp();
  memcpy(&value, &slots[(threadIdx.x % 32) ^ distance], sizeof(T));
  return value;
}

inline int atomicExch(int* target, int value) {
  return std::atomic_ref(*target).exchange(value, std::memory_order_relaxed);
}

inline int atomicAdd(int* target, int value) {
  return std::atomic_ref(*target).fetch_add(value, std::memory_order_relaxed);
}

struct DeviceGuard {
  explicit DeviceGuard(int32_t) {}
};

using Stream = int;

inline Stream current_stream(int32_t) { return 0; }

inline void* shared_with_host(size_t bytes) { return calloc(1, bytes); }

inline void sort_pairs(const Call&, Stream, const uint64_t* keys, uint64_t* sorted_keys,
                       const int64_t* values, int64_t* sorted_values, int count, int bits) {
  // CUB's onesweep: two memsets, a histogram and its scan, then a memset and a kernel for 8 bits.
  dgnn_launches += 4 + 2 * ((bits + 7) / 8);
  const uint64_t low = (uint64_t{1} << bits) - 1;
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return (keys[a] & low) < (keys[b] & low); });
  for (int i = 0; i < count; ++i) {
    sorted_keys[i] = keys[order[i]];
    sorted_values[i] = values[order[i]];
  }
}

inline void running_sum(const Call&, Stream, const uint8_t* values, int* sums, int count) {
  dgnn_launches += 2;  // CUB prepares its tiles, and scans them.
  std::inclusive_scan(values, values + count, sums, std::plus<int>(), 0);
}

inline void set_bytes(Stream, void* start, int byte, size_t bytes) {
  ++dgnn_launches;
  memset(start, byte, bytes);
}

template <typename... Arguments>
void launch_kernel(void (*kernel)(Arguments...), int64_t blocks, int threads, Stream,
                   Arguments... arguments) {
  ++dgnn_launches;
  if (!host_block) host_block = new HostBlock(threads);
  host_block->job = [=] {
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) kernel(arguments...);
  };
  host_block->gate.wait();
  host_block->gate.wait();
}

}  // namespace gpu
}  // namespace dgnn
