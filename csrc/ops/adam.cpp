// Adam with decoupled weight decay, on one flat vector of weights whose gradient comes in parts.
// The step number and the rate are tensors, so that a CUDA graph can replay it.
#include <vector>

#include "core/device.h"

namespace dgnn {
namespace {

constexpr double kBeta1 = 0.9, kBeta2 = 0.999, kEpsilon = 1e-8;
constexpr int64_t kRow = 1024;

template <typename T>
struct Rates {
  T shrink, step, unbias;
};

// Some consecutive parts of the gradient, few enough to be a kernel's argument.
template <typename T>
struct Parts {
  static constexpr int kMost = 32;
  struct Part {
    const T* grad;
    int64_t offset, size, first_row;
  } part[kMost];
  int count;
  int64_t rows;

  INLINE Part holding(int64_t row) const {
    Part found = part[0];
    for (int i = 1; i < kMost; ++i) {
      if (i < count && part[i].first_row <= row) found = part[i];
    }
    return found;
  }
};

template <typename T>
void update(const Launch& run, const std::vector<Tensor>& grads, T* weights, T* mean, T* square,
            int64_t* steps, const double* rate, double weight_decay) {
  const Buffer<Rates<T>> buffer = run.buffer<Rates<T>>(1);
  Rates<T>* const shared = buffer.data;
  run.items(1, [=] KERNEL(int64_t) {
    const auto step = static_cast<double>(++*steps);
    *shared = {T(1 - *rate * weight_decay), T(*rate / (1 - pow(kBeta1, step))),
               T(1 / sqrt(1 - pow(kBeta2, step)))};
  });
  int64_t offset = 0;
  for (size_t next = 0; next < grads.size();) {
    Parts<T> parts{};
    for (; parts.count < parts.kMost && next < grads.size(); ++next) {
      const int64_t size = grads[next].numel();
      parts.part[parts.count++] = {data<T>(grads[next]), offset, size, parts.rows};
      offset += size;
      parts.rows += round_up(size, kRow) / kRow;
    }
    run.rows<T>(parts.rows, 4 * kRow, [=] KERNEL(int64_t row, Lanes lanes) {
      const Rates<T> rates = *shared;
      const auto part = parts.holding(row);
      const int64_t start = (row - part.first_row) * kRow;
      lanes.each(smaller<int64_t>(part.size - start, +kRow), [&](int64_t column) {
        const int64_t i = part.offset + start + column;
        const T grad = part.grad[start + column];
        // The moments of a dead unit decay into subnormal numbers, which are very slow on a CPU.
        const auto flushed = [](T x) { return std::fabs(x) < T(1e-30) ? T(0) : x; };
        const T first = flushed(T(kBeta1) * mean[i] + T(1 - kBeta1) * grad);
        const T second = flushed(T(kBeta2) * square[i] + T(1 - kBeta2) * grad * grad);
        const T spread = std::sqrt(second) * rates.unbias + T(kEpsilon);
        weights[i] = flushed(weights[i] * rates.shrink - rates.step * first / spread);
        mean[i] = first;
        square[i] = second;
      });
    });
  }
}

void adam_step(Tensor weights, Tensor mean, Tensor square, Tensor steps, std::vector<Tensor> grads,
               Tensor rate, double weight_decay) {
  const Launch run("adam_step", weights);
  run.require(run.dtype() == run.sum_dtype(), "weights must be float32 or float64");
  run.state(weights, "weights", {kAny}, run.dtype());
  const int64_t count = weights.size(0);
  run.state(mean, "mean", {count}, run.dtype());
  run.state(square, "square", {count}, run.dtype());
  run.state(steps, "steps", {}, ScalarType::Long);
  int64_t total = 0;
  for (Tensor& grad : grads) {
    grad = run.any_shape(grad, "grads");
    total += grad.numel();
  }
  run.require(total == count, "grads hold ", total, " values for ", count, " weights");
  rate = run.input(rate, "rate", {}, ScalarType::Double);
  run.require(std::isfinite(weight_decay), "weight_decay must be finite");
  run.check_finite(rate, "rate");
  run.check_range(steps, INT64_MAX, "steps");
  run.dispatch([&](auto type) {
    using T = Sum<decltype(type)>;
    update(run, grads, data<T>(weights), data<T>(mean), data<T>(square), data<int64_t>(steps),
           data<double>(rate), weight_decay);
  });
}

}  // namespace

DGNN_OP(
    adam_step,
    "(Tensor(a!) weights, Tensor(b!) mean, Tensor(c!) square, Tensor(d!) steps, Tensor[] grads, "
    "Tensor rate, float weight_decay) -> ()")

}  // namespace dgnn
