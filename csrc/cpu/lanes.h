// The loops inside one row of a kernel, as SIMD blocks. csrc/cuda/lanes.h runs them on a warp.
#pragma once

#include <vector>

#include "core/numbers.h"

namespace dgnn {
inline namespace cpu {

class Lanes {
 public:
  // Whether loops are cut into blocks that fit the registers, which is slow to compile.
  bool unrolled = true;

  // Whether this lane is the one to write a row's scalars.
  INLINE bool first() const { return true; }

  // Makes the lanes' earlier writes visible to each other.
  INLINE void sync() const {}

  // body(i) for i < count. No call may depend on another.
  template <typename Body>
  INLINE void each(int64_t count, const Body& body) const {
    if (!unrolled) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) body(i);
      return;
    }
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
    if (count > 16 * kLongestRun) [[unlikely]]
      return T(tally<double>(count, term));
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
  // order. `finish` may be called twice for a column.
  template <typename T, typename Row, typename Finish>
  INLINE void combine(int64_t width, int64_t items, const Row& row, const Finish& finish) const {
    if (!unrolled || width < 16 || items > (width > 128 ? 32 : kLongestRun)) {
      return combine_by_rows<T>(width, items, row, finish);
    }
    for (int64_t base = 0; base < width; base += 128) {
      const int64_t left = width - base;
      if (left <= 16) {
        columns<T, 1>(base, width, items, row, finish);
      } else if (left <= 64) {
        columns<T, 4>(base, width, items, row, finish);
      } else if (left <= 112) {
        columns<T, 7>(base, width, items, row, finish);
      } else {
        columns<T, 8>(base, width, items, row, finish);
      }
    }
  }

  // Stands for `row`, whose items will each be read several times. Here they are computed once,
  // into aligned memory that lasts until the thread's next call.
  template <typename T, typename Row>
  INLINE auto staged(int64_t width, int64_t items, const Row& row) const {
    struct alignas(64) Line {
      T values[16];
    };
    static thread_local std::vector<Line> lines;
    const int64_t stride = round_up(width, 16);
    if (static_cast<int64_t>(lines.size()) * 16 < items * stride) lines.resize(items * stride / 16);
    T* const table = reinterpret_cast<T*>(lines.data());
    for (int64_t item = 0; item < items; ++item) write(row, item, width, table + item * stride);
    return [=](int64_t item) {
      return [values = table + item * stride](int64_t column) { return values[column]; };
    };
  }

  // Starts to load memory that a later row will need.
  static INLINE void prefetch(const void* start, int64_t bytes) {
    const char* const first = static_cast<const char*>(start);
    for (int64_t offset = 0; offset < bytes; offset += 64) prefetch_line(first + offset);
    if (bytes > 1) prefetch_line(first + bytes - 1);
  }

 private:
  template <typename Row, typename T>
  INLINE void write(const Row& row, int64_t item, int64_t width, T* out) const {
    if constexpr (requires { row.split; }) {
      write(row.left, item, row.split, out);
      write(row.right, item, width - row.split, out + row.split);
    } else {
      each(width, [=, term = row(item)](int64_t column) { out[column] = term(column); });
    }
  }

  template <int Width, typename Body>
  static INLINE void block(const Body& body) {
#pragma omp simd simdlen(Width)
    for (int lane = 0; lane < Width; ++lane) body(lane);
  }

  // For rows too narrow for a block, and for a hub's rows, which may not fit in cache.
  template <typename T, typename Row, typename Finish>
  INLINE void combine_by_rows(int64_t width, int64_t items, const Row& row,
                              const Finish& finish) const {
    constexpr int64_t kMost = 1024;
    alignas(64) T totals[kMost];
    double carried[kMost];
    for (int64_t base = 0; base < width; base += kMost) {
      const int64_t count = smaller(kMost, width - base);
      for (int64_t first = 0; first == 0 || first < items; first += kLongestRun) {
        each(count, [&](int64_t i) { totals[i] = 0; });
        for (int64_t item = first; item < smaller(first + kLongestRun, items); ++item) {
          const auto term = row(item);
          each(count, [&](int64_t i) { totals[i] += term(base + i); });
        }
        few(items > kLongestRun ? count : 0,
            [&](int64_t i) { totals[i] = T(carried[i] = (first ? carried[i] : 0) + totals[i]); });
      }
      each(count, [&](int64_t i) { finish(base + i, totals[i]); });
    }
  }

  // A block that would pass the last column steps back instead, and repeats some columns.
  template <typename T, int Blocks, typename Row, typename Finish>
  static INLINE void columns(int64_t base, int64_t width, int64_t items, const Row& row,
                             const Finish& finish) {
    const auto start = [=](int part) { return smaller(base + 16 * part, width - 16); };
    T totals[Blocks][16];
#pragma GCC unroll 8
    for (int part = 0; part < Blocks; ++part) block<16>([&](int lane) { totals[part][lane] = 0; });
    for (int64_t item = 0; item < items; ++item) {
      const auto term = row(item);
#pragma GCC unroll 8
      for (int part = 0; part < Blocks; ++part) {
        const int64_t first = start(part);
        block<16>([&](int lane) { totals[part][lane] += term(first + lane); });
      }
    }
#pragma GCC unroll 8
    for (int part = 0; part < Blocks; ++part) {
      const int64_t first = start(part);
      block<16>([&](int lane) { finish(first + lane, totals[part][lane]); });
    }
  }
};

}  // namespace cpu
}  // namespace dgnn
