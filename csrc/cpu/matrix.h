// float32 matrices in rows, their transposes, and their products by the oneDNN micro-kernel in
// torch. On layers of width 100 it runs at twice the rate of torch.mm, and costs almost nothing to
// call.
#pragma once

#include <dlfcn.h>

#include "core/numbers.h"
#include "cpu/vector_level.h"

namespace dgnn {

struct Matrix {
  float* data;
  int64_t rows, columns, stride;

  float* row(int64_t index) const { return data + index * stride; }

  Matrix some_rows(int64_t first, int64_t count) const { return block(first, 0, count, columns); }
  Matrix some_columns(int64_t first, int64_t count) const { return block(0, first, rows, count); }

  Matrix block(int64_t top, int64_t left, int64_t height, int64_t width) const {
    return {row(top) + left, smaller(height, rows - top), smaller(width, columns - left), stride};
  }
};

using MicroKernel = void (*)(int64_t m, int64_t n, int64_t k, int64_t a_stride, int64_t b_stride,
                             int64_t c_stride, bool add, const float* a, const float* b, float* c,
                             bool packed);

// at::native::cpublas::brgemm, on which torch's own compiler relies. It is outside the stable ABI,
// so it is looked up by its exact signature, and is null in a torch without it.
inline MicroKernel micro_kernel() {
  static const MicroKernel kernel = [] {
    void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    const char* name = "_ZN2at6native7cpublas6brgemmEllllllbPKfS3_Pfb";
    return reinterpret_cast<MicroKernel>(library ? dlsym(library, name) : nullptr);
  }();
  return kernel;
}

inline void transpose(Matrix from, Matrix to) {
  using Quad = float __attribute__((vector_size(16), aligned(4)));
  const auto tile = [&](int64_t top, int64_t left) {
    const auto get = [&](int i) { return *reinterpret_cast<Quad*>(from.row(top + i) + left); };
    const auto put = [&](int i, Quad q) { *reinterpret_cast<Quad*>(to.row(left + i) + top) = q; };
    const Quad a = get(0), b = get(1), c = get(2), d = get(3);
    const Quad ab_low{a[0], b[0], a[1], b[1]}, ab_high{a[2], b[2], a[3], b[3]};
    const Quad cd_low{c[0], d[0], c[1], d[1]}, cd_high{c[2], d[2], c[3], d[3]};
    put(0, Quad{ab_low[0], ab_low[1], cd_low[0], cd_low[1]});
    put(1, Quad{ab_low[2], ab_low[3], cd_low[2], cd_low[3]});
    put(2, Quad{ab_high[0], ab_high[1], cd_high[0], cd_high[1]});
    put(3, Quad{ab_high[2], ab_high[3], cd_high[2], cd_high[3]});
  };
  const int64_t rows = from.rows / 4 * 4, columns = from.columns / 4 * 4;
  // Sixteen rows at a time fill whole cache lines of the result.
  for (int64_t band = 0; band < rows; band += 16) {
    for (int64_t left = 0; left < columns; left += 4) {
      for (int64_t top = band; top < smaller(band + 16, rows); top += 4) tile(top, left);
    }
  }
  for (int64_t top = columns < from.columns ? 0 : rows; top < from.rows; ++top) {
    for (int64_t left = top < rows ? columns : 0; left < from.columns; ++left) {
      to.row(left)[top] = from.row(top)[left];
    }
  }
}

// The micro-kernel is compiled for each shape that it meets. Tiles keep those few, and in cache.
constexpr int64_t kTile = 96, kDepth = 512, kLine = 16;

// Whole blocks of the kernel's registers: it takes four vectors of 16 floats, or three of 8.
inline int64_t panel_width() { return vector_level() == VectorLevel::kAvx512 ? 64 : 96; }

// A thread's own copy of a transposed tile. Sharing one would cost more in traffic between cores.
inline Matrix turned(Matrix from, int64_t stride) {
  alignas(64) static thread_local float storage[kTile * (kDepth + kLine)];
  const Matrix to{storage, from.columns, from.rows, stride};
  transpose(from, to);
  return to;
}

inline void multiply_tile(Matrix a, Matrix b, Matrix c, bool add) {
  micro_kernel()(c.rows, c.columns, a.columns, a.stride, b.stride, c.stride, add, a.data, b.data,
                 c.data, false);
}

// c = a b or, with `b_turned`, a b'; added to c if asked. On the calling thread.
inline void multiply(Matrix a, Matrix b, bool b_turned, Matrix c, bool add) {
  for (int64_t left = 0; left < c.columns; left += panel_width()) {
    for (int64_t inner = 0; inner < a.columns; inner += kDepth) {
      const int64_t depth = smaller(kDepth, a.columns - inner);
      const int64_t width = smaller(panel_width(), c.columns - left);
      const Matrix panel = b_turned ? turned(b.block(left, inner, width, depth), panel_width())
                                    : b.block(inner, left, depth, width);
      for (int64_t top = 0; top < c.rows; top += kTile) {
        multiply_tile(a.block(top, inner, kTile, depth), panel, c.block(top, left, kTile, width),
                      add || inner > 0);
      }
    }
  }
}

// c = a' b, on the calling thread.
inline void multiply_turned(Matrix a, Matrix b, Matrix c) {
  for (int64_t inner = 0, depth; inner < a.rows; inner += depth) {
    const int64_t rest = a.rows - inner;
    depth = rest < kLine ? rest : smaller(rest / kLine * kLine, kDepth);
    for (int64_t top = 0; top < c.rows; top += kTile) {
      const Matrix tile = turned(a.block(inner, top, depth, kTile), round_up(depth, 32) + kLine);
      for (int64_t left = 0; left < c.columns; left += panel_width()) {
        multiply_tile(tile, b.block(inner, left, depth, panel_width()),
                      c.block(top, left, kTile, panel_width()), inner > 0);
      }
    }
  }
}

}  // namespace dgnn
