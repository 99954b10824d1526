// The loops inside one row of a kernel, on a warp. csrc/cpu/lanes.h documents each of them.
#pragma once

#include "core/numbers.h"

namespace dgnn {
inline namespace gpu {

constexpr int kWarp = 32;

class Lanes {
 public:
  __device__ explicit Lanes(int lane) : lane_(lane) {}

  __device__ bool first() const { return lane_ == 0; }

  __device__ void sync() const { __syncwarp(); }

  template <typename Body>
  __device__ void each(int64_t count, const Body& body) const {
#pragma unroll 4
    for (int64_t i = lane_; i < count; i += kWarp) body(i);
  }

  template <typename Body>
  __device__ void few(int64_t count, const Body& body) const {
#pragma unroll 1
    for (int64_t i = lane_; i < count; i += kWarp) body(i);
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
  template <typename T, typename Row, typename Finish>
  __device__ void combine(int64_t width, int64_t items, const Row& row,
                          const Finish& finish) const {
    constexpr int kColumns = 4;
    for (int64_t base = lane_; base < width; base += kColumns * kWarp) {
      T totals[kColumns] = {};
      double carried[kColumns] = {};
      for (int64_t first = 0; first < items; first += kLongestRun) {
        for (T& total : totals) total = 0;
#pragma unroll 4
        for (int64_t item = first; item < smaller(first + kLongestRun, items); ++item) {
          const auto term = row(item);
#pragma unroll
          for (int part = 0; part < kColumns; ++part) {
            if (base + part * kWarp < width) totals[part] += term(base + part * kWarp);
          }
        }
        if (items <= kLongestRun) break;
#pragma unroll
        for (int part = 0; part < kColumns; ++part) totals[part] = T(carried[part] += totals[part]);
      }
#pragma unroll
      for (int part = 0; part < kColumns; ++part) {
        if (base + part * kWarp < width) finish(base + part * kWarp, totals[part]);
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
  // A butterfly, which leaves the same bits in every lane.
  template <typename T, typename Merge>
  __device__ static T across(T value, const Merge& merge) {
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = merge(value, __shfl_xor_sync(0xFFFFFFFFu, value, distance));
    }
    return value;
  }

  int lane_;
};

}  // namespace gpu
}  // namespace dgnn
