// Groups a few thousand items in one launch of one block, where a device-wide sort takes a dozen.
#pragma once

#include "cuda/runtime.h"

#include "core/groups.h"
#include "cuda/lanes.h"

namespace dgnn {
inline namespace gpu {

// A GroupTable that is being written.
struct OpenTable {
  int64_t *count, *keys, *starts, *members;
};

// An entry is a key above an item's number, so no two are equal and any sort of them is stable.
// This many fit in a block's shared memory.
template <typename Entry>
constexpr int kBlockEntries = 32768 / sizeof(Entry);

// A bitonic sort. `size` is a power of two.
template <typename Entry>
__device__ void sort_in_block(Entry* entries, int size) {
  for (int run = 2; run <= size; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      for (int pair = threadIdx.x; pair < size / 2; pair += kWidestBlock) {
        const int low = 2 * pair - (pair & (gap - 1));
        const Entry first = entries[low], second = entries[low + gap];
        if ((first > second) == ((low & run) == 0))
          entries[low] = second, entries[low + gap] = first;
      }
      // Up to a gap of kWarp, each warp keeps to its own entries.
      const int next_gap = gap > 1 ? gap / 2 : run;
      larger(gap, next_gap) > kWarp ? __syncthreads() : __syncwarp();
    }
  }
  __syncthreads();
}

// The sum of `value` over the block's earlier threads.
__device__ inline int sum_before(int value) {
  __shared__ int of_warp[kWidestBlock / kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  int before = 0;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int other = __shfl_xor_sync(0xFFFFFFFFu, value, distance);
    if (lane & distance) before += other;
    value += other;
  }
  if (lane == 0) of_warp[warp] = value;
  __syncthreads();
  for (int earlier = 0; earlier < warp; ++earlier) before += of_warp[earlier];
  return before;
}

template <typename Entry>
__global__ void __launch_bounds__(kWidestBlock)
    group_in_block(const int64_t* keys, int items, int item_bits, const int* failed,
                   OpenTable table) {
  __shared__ Entry entries[kBlockEntries<Entry>];
  __shared__ int keyed;
  if (failed && *failed) return;
  const int thread = threadIdx.x;

  // Keyless items are often most of them, and are left out of the sort.
  if (thread == 0) keyed = 0;
  __syncthreads();
  for (int item = thread; item < items; item += kWidestBlock) {
    if (keys[item] != kNoKey) entries[atomicAdd(&keyed, 1)] = Entry(keys[item]) << item_bits | item;
  }
  __syncthreads();
  const int count = keyed;
  int size = 1;
  while (size < count) size *= 2;
  for (int at = count + thread; at < size; at += kWidestBlock) entries[at] = ~Entry(0);
  __syncthreads();
  sort_in_block(entries, size);

  const auto key = [&](int at) { return static_cast<int64_t>(entries[at] >> item_bits); };
  const auto opens = [&](int at) { return at == 0 || key(at) != key(at - 1); };
  const int share = (count + kWidestBlock - 1) / kWidestBlock;
  const int begin = smaller(thread * share, count), end = smaller(begin + share, count);
  int opened = 0;
  for (int at = begin; at < end; ++at) opened += opens(at);
  int group = sum_before(opened);
  for (int at = begin; at < end; ++at) {
    table.members[at] = static_cast<int64_t>(entries[at] & ((Entry(1) << item_bits) - 1));
    if (opens(at)) table.keys[group] = key(at), table.starts[group++] = at;
  }
  if (thread == kWidestBlock - 1) *table.count = group, table.starts[group] = count;
}

}  // namespace gpu
}  // namespace dgnn
