// The loops inside one row of a kernel, as SIMD blocks. csrc/cuda/lanes.h runs them on a warp.
#pragma once

#include "core/numbers.h"

namespace dgnn {
inline namespace cpu {

class Lanes {
 public:
  // Whether this lane is the one to write a row's scalars.
  INLINE bool first() const { return true; }

  // Makes the lanes' earlier writes visible to each other.
  INLINE void sync() const {}

  // body(i) for i < count. No call may depend on another.
  template <typename Body>
  INLINE void each(int64_t count, const Body& body) const {
    int64_t base = 0;
    for (; base + 16 <= count; base += 16) block<16>([&](int lane) { body(base + lane); });
    for (; base + 4 <= count; base += 4) block<4>([&](int lane) { body(base + lane); });
    for (; base < count; ++base) body(base);
  }

  // As `each`, for short loops that do not vectorise.
  template <typename Body>
  INLINE void few(int64_t count, const Body& body) const {
    for (int64_t i = 0; i < count; ++i) body(i);
  }

  // The sum of term(i) for i < count, in a fixed order.
  template <typename T, typename Term>
  INLINE T sum(int64_t count, const Term& term) const {
    T wide[16] = {}, half[8], narrow[4];
    int64_t base = 0;
    for (; base + 16 <= count; base += 16) {
      block<16>([&](int lane) { wide[lane] += term(base + lane); });
    }
    block<8>([&](int lane) { half[lane] = wide[lane] + wide[lane + 8]; });
    block<4>([&](int lane) { narrow[lane] = half[lane] + half[lane + 4]; });
    for (; base + 4 <= count; base += 4) {
      block<4>([&](int lane) { narrow[lane] += term(base + lane); });
    }
    T total = (narrow[0] + narrow[2]) + (narrow[1] + narrow[3]);
    for (; base < count; ++base) total += term(base);
    return total;
  }

  // As `sum`, for short loops that do not vectorise.
  template <typename T, typename Term>
  INLINE T tally(int64_t count, const Term& term) const {
    T total = 0;
    few(count, [&](int64_t i) { total += term(i); });
    return total;
  }

  // The largest of the lanes' own values.
  template <typename T>
  INLINE T max(T value) const {
    return value;
  }

  // finish(column, total) for each column, where total sums row(item)(column) over the items in
  // order. The totals stay in registers.
  template <typename T, typename Row, typename Finish>
  INLINE void combine(int64_t width, int64_t items, const Row& row, const Finish& finish) const {
    int64_t base = 0;
    for (; base + 64 <= width; base += 64) columns<T, 4, 16>(base, items, row, finish);
    for (; base + 32 <= width; base += 32) columns<T, 2, 16>(base, items, row, finish);
    for (; base + 16 <= width; base += 16) columns<T, 1, 16>(base, items, row, finish);
    for (; base + 4 <= width; base += 4) columns<T, 1, 4>(base, items, row, finish);
    for (; base < width; ++base) columns<T, 1, 1>(base, items, row, finish);
  }

  // Starts to load memory that a later row will need.
  INLINE void prefetch(const void* start, int64_t bytes) const {
    for (int64_t offset = 0; offset < bytes; offset += 64) {
      __builtin_prefetch(static_cast<const char*>(start) + offset);
    }
  }

 private:
  template <int Width, typename Body>
  static INLINE void block(const Body& body) {
#pragma omp simd simdlen(Width)
    for (int lane = 0; lane < Width; ++lane) body(lane);
  }

  template <typename T, int Blocks, int Width, typename Row, typename Finish>
  static INLINE void columns(int64_t base, int64_t items, const Row& row, const Finish& finish) {
    T totals[Blocks][Width] = {};
    for (int64_t item = 0; item < items; ++item) {
      const auto term = row(item);
#pragma GCC unroll 4
      for (int part = 0; part < Blocks; ++part) {
        block<Width>([&](int lane) { totals[part][lane] += term(base + part * Width + lane); });
      }
    }
#pragma GCC unroll 4
    for (int part = 0; part < Blocks; ++part) {
      block<Width>([&](int lane) { finish(base + part * Width + lane, totals[part][lane]); });
    }
  }
};

}  // namespace cpu
}  // namespace dgnn
