// A dense layer on torch's oneDNN, which some processors run at twice the rate of torch.mm.
// CPU only: on CUDA, torch's own layer is the fastest.
#include "cpu/launch.h"

// Part of torch's stable C interface, but only in builds with oneDNN.
extern "C" __attribute__((weak)) AOTITorchError aoti_torch_cpu__linear_pointwise(
    AtenTensorHandle x, AtenTensorHandle weight, AtenTensorHandle* bias, const char* activation,
    const double** scalars, int64_t scalar_count, const char** algorithm, AtenTensorHandle* result);

namespace dgnn {
namespace {

// x weight' + bias. oneDNN takes the weight in either layout, and x only in rows.
Tensor product(const Call& call, const Tensor& x, const Tensor& weight,
               const std::optional<Tensor>& bias = std::nullopt, bool relu = false) {
  call.require(aoti_torch_cpu__linear_pointwise != nullptr, "this torch has no oneDNN");
  AtenTensorHandle offset = bias ? bias->get() : nullptr, result;
  const char* algorithm = "";
  TORCH_ERROR_CODE_CHECK(
      aoti_torch_cpu__linear_pointwise(x.get(), weight.get(), bias ? &offset : nullptr,
                                       relu ? "relu" : "none", nullptr, 0, &algorithm, &result));
  return Tensor(result);
}

void check_layer(const Call& call, Tensor& x, const Tensor& weight) {
  call.require(call.dtype() == ScalarType::Float, "x must be float32");
  x = call.values(x, "x", {kAny, kAny});
  call.require(weight.is_cpu() && weight.scalar_type() == call.dtype() && weight.dim() == 2 &&
                   weight.size(1) == x.size(1),
               "weight must be float32 [outputs, ", x.size(1), "], on the CPU");
}

using Quad = float __attribute__((vector_size(16), aligned(4)));

// Turns a 4 x 4 tile.
INLINE void turn(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const auto row = [&](int i) { return *reinterpret_cast<const Quad*>(from + i * from_stride); };
  const Quad a = row(0), b = row(1), c = row(2), d = row(3);
  const Quad ab_low{a[0], b[0], a[1], b[1]}, ab_high{a[2], b[2], a[3], b[3]};
  const Quad cd_low{c[0], d[0], c[1], d[1]}, cd_high{c[2], d[2], c[3], d[3]};
  const auto put = [&](int i, Quad column) {
    *reinterpret_cast<Quad*>(to + i * to_stride) = column;
  };
  put(0, Quad{ab_low[0], ab_low[1], cd_low[0], cd_low[1]});
  put(1, Quad{ab_low[2], ab_low[3], cd_low[2], cd_low[3]});
  put(2, Quad{ab_high[0], ab_high[1], cd_high[0], cd_high[1]});
  put(3, Quad{ab_high[2], ab_high[3], cd_high[2], cd_high[3]});
}

// The gradient's transpose, which the weight's gradient needs in rows, and its column sums.
void transpose_and_sum(const Launch& run, const float* grad, int64_t rows, int64_t width,
                       float* turned, float* sums) {
  run.rows<float>(round_up(width, 4) / 4, 8 * rows, [=](int64_t strip, Lanes lanes) {
    const int64_t first = 4 * strip, last = smaller(first + 4, width);
    const int64_t tiled = last - first == 4 ? rows / 4 * 4 : 0;
    for (int64_t row = 0; row < tiled; row += 4) {
      turn(grad + row * width + first, width, turned + first * rows + row, rows);
    }
    for (int64_t column = first; column < last; ++column) {
      float* const line = turned + column * rows;
      for (int64_t row = tiled; row < rows; ++row) line[row] = grad[row * width + column];
      sums[column] = lanes.sum<float>(rows, [&](int64_t row) { return line[row]; });
    }
  });
}

Tensor linear(Tensor x, Tensor weight, std::optional<Tensor> bias, bool relu) {
  const Launch run("linear", x);
  check_layer(run, x, weight);
  return product(run, x, weight, run.values(bias, "bias", {weight.size(0)}), relu);
}

// The gradients of x's first `columns`, the weight and the bias. `output` is given after a ReLU.
std::tuple<Tensor, Tensor, Tensor> linear_backward(Tensor grad, Tensor x, Tensor weight,
                                                   std::optional<Tensor> output, int64_t columns) {
  const Launch run("linear_backward", x);
  check_layer(run, x, weight);
  const int64_t rows = x.size(0), width = weight.size(0);
  grad = run.values(grad, "grad", {rows, width});
  output = run.values(output, "output", {rows, width});
  run.require(columns >= 0 && columns <= x.size(1), "columns must be within x");

  if (output) {
    const Tensor masked = run.empty({rows, width});
    const float *const whole = data<float>(grad), *const passed = data<float>(output);
    float* const kept = data<float>(masked);
    run.rows<float>(rows, 2 * width, [=](int64_t row, Lanes lanes) {
      lanes.each(width, [&](int64_t column) {
        const float value = whole[row * width + column];
        kept[row * width + column] = passed[row * width + column] > 0 ? value : 0;
      });
    });
    grad = masked;
  }
  Tensor turned = run.empty({width, rows}), grad_bias = run.empty({width});
  transpose_and_sum(run, data<float>(grad), rows, width, data<float>(turned),
                    data<float>(grad_bias));
  Tensor grad_weight = product(run, turned, torch::stable::transpose(x, 0, 1));
  if (columns == 0) return {run.empty({rows, 0}), grad_weight, grad_bias};
  if (columns < x.size(1)) {
    weight = torch::stable::contiguous(torch::stable::narrow(weight, 1, 0, columns));
  }
  return {product(run, grad, torch::stable::transpose(weight, 0, 1)), grad_weight, grad_bias};
}

}  // namespace

DGNN_OP(linear, "(Tensor x, Tensor weight, Tensor? bias, bool relu) -> Tensor")
DGNN_OP(linear_backward,
        "(Tensor grad, Tensor x, Tensor weight, Tensor? output, SymInt columns) "
        "-> (Tensor, Tensor, Tensor)")

}  // namespace dgnn
