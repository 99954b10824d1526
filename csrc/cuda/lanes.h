// The loops inside one row of a kernel, on a warp or a block.
// csrc/cpu/lanes.h documents each of them.
#pragma once

#include "core/numbers.h"

namespace dgnn {
inline namespace gpu {

constexpr int kWarp = 32;
constexpr int kWarpsPerBlock = 4;
constexpr int kBlock = kWarpsPerBlock * kWarp;

class Lanes {
 public:
  // The calling thread's warp or, for a hub, its whole block.
  __device__ explicit Lanes(bool whole_block)
      : size_(whole_block ? kBlock : kWarp), lane_(threadIdx.x & (size_ - 1)) {}

  __device__ bool first() const { return lane_ == 0; }

  __device__ void sync() const { size_ == kWarp ? __syncwarp() : __syncthreads(); }

  template <typename Body>
  __device__ void each(int64_t count, const Body& body) const {
#pragma unroll 4
    for (int64_t i = lane_; i < count; i += size_) body(i);
  }

  template <typename Body>
  __device__ void few(int64_t count, const Body& body) const {
#pragma unroll 1
    for (int64_t i = lane_; i < count; i += size_) body(i);
  }

  template <typename T, typename Term>
  __device__ T sum(int64_t count, const Term& term) const {
    T total = 0;
    if (count > kWarp * kLongestRun) {
      double carried = 0;
      few(count, [&](int64_t i) { carried += term(i); });
      total = T(carried);
    } else {
      each(count, [&](int64_t i) { total += term(i); });
    }
    return across(total, [](T a, T b) { return a + b; });
  }

  template <typename T, typename Term>
  __device__ T tally(int64_t count, const Term& term) const {
    return sum<T>(count, term);
  }

  template <typename T>
  __device__ T max(T value) const {
    return across(value, [](T a, T b) { return larger(a, b); });
  }

  // A lane owns four columns a warp apart: loads are coalesced, and sixteen are in flight.
  // In a block each warp takes a share of the items, and the shares are added in order.
  template <typename T, typename Row, typename Finish>
  __device__ void combine(int64_t width, int64_t items, const Row& row,
                          const Finish& finish) const {
    const int64_t share = size_ == kWarp ? items : (items + kWarpsPerBlock - 1) / kWarpsPerBlock;
    const int64_t begin = lane_ / kWarp * share, end = smaller(begin + share, items);
    for (int64_t tile = 0; tile < width; tile += kBlock) {
      const int64_t base = tile + lane_ % kWarp;
      T totals[kColumns] = {};
      if (base < width) add_rows(base, width, begin, end, row, totals);
      if (size_ == kWarp) {
#pragma unroll
        for (int part = 0; part < kColumns; ++part) {
          if (base + part * kWarp < width) finish(base + part * kWarp, totals[part]);
        }
      } else {
        const T total = add_warps(totals);
        if (tile + lane_ < width) finish(tile + lane_, total);
      }
    }
  }

  // The L1 cache serves the later reads.
  template <typename T, typename Row>
  __device__ Row staged(int64_t, int64_t, const Row& row) const {
    return row;
  }

  // Other warps hide the wait.
  static __device__ void prefetch(const void*, int64_t) {}

 private:
  static constexpr int kColumns = kBlock / kWarp;

  template <typename T, typename Row>
  __device__ static void add_rows(int64_t base, int64_t width, int64_t begin, int64_t end,
                                  const Row& row, T (&totals)[kColumns]) {
    double carried[kColumns] = {};
    for (int64_t first = begin; first < end; first += kLongestRun) {
      for (T& total : totals) total = 0;
#pragma unroll 4
      for (int64_t item = first; item < smaller(first + kLongestRun, end); ++item) {
        const auto term = row(item);
#pragma unroll
        for (int part = 0; part < kColumns; ++part) {
          if (base + part * kWarp < width) totals[part] += term(base + part * kWarp);
        }
      }
      if (end - begin <= kLongestRun) break;
#pragma unroll
      for (int part = 0; part < kColumns; ++part) totals[part] = T(carried[part] += totals[part]);
    }
  }

  // The block's total for the tile's column that has this lane's number.
  template <typename T>
  __device__ T add_warps(const T (&totals)[kColumns]) const {
    __shared__ T shares[kWarpsPerBlock][kBlock];
#pragma unroll
    for (int part = 0; part < kColumns; ++part) {
      shares[lane_ / kWarp][lane_ % kWarp + part * kWarp] = totals[part];
    }
    __syncthreads();
    T total = 0;
    for (int warp = 0; warp < kWarpsPerBlock; ++warp) total += shares[warp][lane_];
    __syncthreads();
    return total;
  }

  // A butterfly, and then the warps in order, which leaves the same bits in every lane.
  template <typename T, typename Merge>
  __device__ T across(T value, const Merge& merge) const {
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = merge(value, __shfl_xor_sync(0xFFFFFFFFu, value, distance));
    }
    if (size_ == kWarp) return value;
    __shared__ T of_warp[kWarpsPerBlock];
    if (lane_ % kWarp == 0) of_warp[lane_ / kWarp] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < kWarpsPerBlock; ++warp) value = merge(value, of_warp[warp]);
    __syncthreads();
    return value;
  }

  int size_, lane_;
};

}  // namespace gpu
}  // namespace dgnn
