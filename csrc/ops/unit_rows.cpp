// Scales each row to length 1 in one pass; torch's gradient for this takes a dozen.
#include "core/device.h"

namespace dgnn {
namespace {

// One over the row's length. As in torch's normalize, a row of zeros stays so.
template <typename T>
INLINE Sum<T> inverse_length(const T* row, int64_t width, Lanes lanes) {
  using S = Sum<T>;
  const S squares = lanes.sum<S>(width, [&](int64_t at) { return S(row[at]) * S(row[at]); });
  return 1 / larger(S(sqrt(squares)), S(1e-12));
}

template <typename T>
void scale(const Launch& run, int64_t rows, int64_t width, const T* x, T* out) {
  run.rows<T>(rows, 2 * width, [=] KERNEL(int64_t row, Lanes lanes) {
    const int64_t base = row * width;
    const Sum<T> factor = inverse_length(x + base, width, lanes);
    lanes.each(width, [&](int64_t at) { out[base + at] = T(Sum<T>(x[base + at]) * factor); });
  });
}

// The gradient's part across the row, over the row's length.
template <typename T>
void project(const Launch& run, int64_t rows, int64_t width, const T* x, const T* grad, T* out) {
  using S = Sum<T>;
  run.rows<T>(rows, 3 * width, [=] KERNEL(int64_t row, Lanes lanes) {
    const int64_t base = row * width;
    const S factor = inverse_length(x + base, width, lanes);
    const S dot =
        lanes.sum<S>(width, [&](int64_t at) { return S(x[base + at]) * S(grad[base + at]); });
    const S along = dot * factor * factor;
    lanes.each(width, [&](int64_t at) {
      out[base + at] = T((S(grad[base + at]) - along * S(x[base + at])) * factor);
    });
  });
}

Tensor unit_rows(Tensor x) {
  const Launch run("unit_rows", x);
  x = run.values(x, "x", {kAny, kAny});
  Tensor out = run.empty({x.size(0), x.size(1)});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    scale<T>(run, x.size(0), x.size(1), data<T>(x), data<T>(out));
  });
  return out;
}

Tensor unit_rows_backward(Tensor grad, Tensor x) {
  const Launch run("unit_rows_backward", x);
  x = run.values(x, "x", {kAny, kAny});
  grad = run.values(grad, "grad", {x.size(0), x.size(1)});
  Tensor out = run.empty({x.size(0), x.size(1)});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    project<T>(run, x.size(0), x.size(1), data<T>(x), data<T>(grad), data<T>(out));
  });
  return out;
}

}  // namespace

DGNN_OP(unit_rows, "(Tensor x) -> Tensor")
DGNN_OP(unit_rows_backward, "(Tensor grad, Tensor x) -> Tensor")

}  // namespace dgnn
