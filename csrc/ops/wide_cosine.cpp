// The cosine of angles in the millions, as a time encoding has them, at the cost of small ones.
#include "core/device.h"

namespace dgnn {
namespace {

template <typename T>
void cosines(const Launch& run, int64_t rows, int64_t width, const T* angles, T* out) {
  run.rows<T>(rows, 4 * width, [=] KERNEL(int64_t row, Lanes lanes) {
    lanes.each(width, [&](int64_t column) {
      out[row * width + column] = T(cosine<Sum<T>>(Sum<T>(angles[row * width + column])));
    });
  });
}

template <typename T>
void slopes(const Launch& run, int64_t rows, int64_t width, const T* angles, const T* grad,
            T* out) {
  run.rows<T>(rows, 5 * width, [=] KERNEL(int64_t row, Lanes lanes) {
    lanes.each(width, [&](int64_t column) {
      const int64_t at = row * width + column;
      const double quarter_turn = 1.5707963267948966;
      out[at] = T(Sum<T>(grad[at]) * cosine<Sum<T>>(Sum<T>(angles[at]) + quarter_turn));
    });
  });
}

Tensor wide_cosine(Tensor angles) {
  const Launch run("wide_cosine", angles);
  angles = run.values(angles, "angles", {kAny, kAny});
  Tensor out = run.empty({angles.size(0), angles.size(1)});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    cosines<T>(run, out.size(0), out.size(1), data<T>(angles), data<T>(out));
  });
  return out;
}

Tensor wide_cosine_backward(Tensor grad, Tensor angles) {
  const Launch run("wide_cosine_backward", angles);
  angles = run.values(angles, "angles", {kAny, kAny});
  grad = run.values(grad, "grad", {angles.size(0), angles.size(1)});
  Tensor out = run.empty({angles.size(0), angles.size(1)});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    slopes<T>(run, out.size(0), out.size(1), data<T>(angles), data<T>(grad), data<T>(out));
  });
  return out;
}

}  // namespace

DGNN_OP(wide_cosine, "(Tensor angles) -> Tensor")
DGNN_OP(wide_cosine_backward, "(Tensor grad, Tensor angles) -> Tensor")

}  // namespace dgnn
