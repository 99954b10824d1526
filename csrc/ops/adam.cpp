// Adam with decoupled weight decay, on one flat vector. The step number and the rate are tensors,
// so that a CUDA graph can replay it.
#include "core/device.h"

namespace dgnn {
namespace {

constexpr double kBeta1 = 0.9, kBeta2 = 0.999, kEpsilon = 1e-8;
constexpr int64_t kRow = 512;

template <typename T>
struct Rates {
  T shrink, step, unbias;
};

template <typename T>
void update(const Launch& run, int64_t count, T* weights, const T* grad, T* mean, T* square,
            int64_t* steps, const double* rate, double weight_decay) {
  const Buffer<Rates<T>> buffer = run.buffer<Rates<T>>(1);
  Rates<T>* const shared = buffer.data;
  run.items(1, [=] KERNEL(int64_t) {
    const auto step = static_cast<double>(++*steps);
    *shared = {T(1 - *rate * weight_decay), T(*rate / (1 - pow(kBeta1, step))),
               T(1 / sqrt(1 - pow(kBeta2, step)))};
  });
  run.rows<T>(round_up(count, kRow) / kRow, 4 * kRow, [=] KERNEL(int64_t row, Lanes lanes) {
    const Rates<T> rates = *shared;
    lanes.each(smaller<int64_t>(count - row * kRow, +kRow), [&](int64_t column) {
      const int64_t i = row * kRow + column;
      // The moments of a dead unit decay into subnormal numbers, which are very slow on a CPU.
      const auto flushed = [](T x) { return std::fabs(x) < T(1e-30) ? T(0) : x; };
      mean[i] = flushed(T(kBeta1) * mean[i] + T(1 - kBeta1) * grad[i]);
      square[i] = flushed(T(kBeta2) * square[i] + T(1 - kBeta2) * grad[i] * grad[i]);
      const T spread = std::sqrt(square[i]) * rates.unbias + T(kEpsilon);
      weights[i] = flushed(weights[i] * rates.shrink - rates.step * mean[i] / spread);
    });
  });
}

void adam_step(Tensor weights, Tensor mean, Tensor square, Tensor steps, Tensor grad, Tensor rate,
               double weight_decay) {
  const Launch run("adam_step", weights);
  run.require(run.dtype() == run.sum_dtype(), "weights must be float32 or float64");
  run.state(weights, "weights", {kAny}, run.dtype());
  const int64_t count = weights.size(0);
  run.state(mean, "mean", {count}, run.dtype());
  run.state(square, "square", {count}, run.dtype());
  run.state(steps, "steps", {}, ScalarType::Long);
  grad = run.values(grad, "grad", {count});
  rate = run.input(rate, "rate", {}, ScalarType::Double);
  run.dispatch([&](auto type) {
    using T = Sum<decltype(type)>;
    update(run, count, data<T>(weights), data<T>(grad), data<T>(mean), data<T>(square),
           data<int64_t>(steps), data<double>(rate), weight_decay);
  });
}

}  // namespace

DGNN_OP(adam_step,
        "(Tensor(a!) weights, Tensor(b!) mean, Tensor(c!) square, Tensor(d!) steps, Tensor grad, "
        "Tensor rate, float weight_decay) -> ()")

}  // namespace dgnn
