// A dense layer on [x | constant]. CPU only: on CUDA, torch's own layer is the fastest.
// Threads split the rows as the other kernels do, so each finds its rows in its own cache.
#include "cpu/launch.h"
#include "cpu/matrix.h"

namespace dgnn {
namespace {

// The micro-kernel is compiled for each shape that it meets. Tiles keep those few.
constexpr int64_t kTile = 96, kDepth = 384, kAlign = 16;

// body(first, count) over tiles of [0, total), where one unit costs `products` multiplications.
template <typename Body>
void tiles(int64_t total, int64_t products, const Body& body) {
  constexpr int64_t kUnit = 4, kGrain = 200'000;
  const int64_t grain = kGrain / (kUnit * products + 1) + 1;
  torch::stable::parallel_for(0, round_up(total, kUnit) / kUnit, grain,
                              [&](int64_t from, int64_t to) {
                                vectorised([&] {
                                  const int64_t end = smaller(to * kUnit, total);
                                  for (int64_t first = from * kUnit; first < end; first += kTile) {
                                    body(first, smaller(kTile, end - first));
                                  }
                                });
                              });
}

Matrix matrix(const Tensor& tensor) {
  const int64_t rows = tensor.size(0), columns = tensor.size(1);
  return {data<float>(tensor), rows, columns, larger(tensor.stride(0), columns)};
}

// The checked operands. Each may be a slice of wider rows.
struct Layer {
  Matrix x, constant, weight;

  Layer(const Call& call, Tensor& x_tensor, std::optional<Tensor>& constant_tensor,
        Tensor& weight_tensor) {
    call.require(micro_kernel() != nullptr, "this torch has no oneDNN micro-kernel");
    call.require(call.dtype() == ScalarType::Float, "x must be float32");
    x_tensor = call.matrix(x_tensor, "x", {kAny, kAny});
    x = matrix(x_tensor);
    constant = {x.data, x.rows, 0, 0};
    if (constant_tensor) {
      constant_tensor = call.matrix(*constant_tensor, "constant", {x.rows, kAny});
      constant = matrix(*constant_tensor);
    }
    weight_tensor = call.matrix(weight_tensor, "weight", {kAny, x.columns + constant.columns});
    weight = matrix(weight_tensor);
    call.require(x.rows > 0 && x.columns > 0 && weight.rows > 0, "x and weight must not be empty");
  }

  int64_t products() const { return weight.rows * weight.columns; }
};

Tensor linear(Tensor x, Tensor weight, std::optional<Tensor> bias, bool relu,
              std::optional<Tensor> constant) {
  const Launch run("linear", x);
  const Layer layer(run, x, constant, weight);
  const int64_t inputs = layer.weight.columns, outputs = layer.weight.rows;
  bias = run.values(bias, "bias", {outputs});

  const int64_t stride = round_up(outputs, kAlign);
  const Buffer<float> buffer = run.buffer<float>(inputs * stride);
  const Matrix turned{buffer.data, inputs, outputs, stride};
  tiles(inputs, 16 * outputs, [&](int64_t first, int64_t count) {
    transpose(layer.weight.block(0, first, outputs, count), turned.block(first, 0, count, outputs));
  });

  Tensor result = run.empty({layer.x.rows, outputs});
  const Matrix y = matrix(result);
  const float* const offsets = data<float>(bias);
  tiles(y.rows, layer.products(), [&](int64_t first, int64_t count) {
    const Matrix out = y.block(first, 0, count, outputs);
    multiply(layer.x.block(first, 0, count, inputs), turned, out, false);
    multiply(layer.constant.block(first, 0, count, inputs),
             turned.block(layer.x.columns, 0, inputs, outputs), out, true);
    for (int64_t row = 0; row < count && (offsets || relu); ++row) {
      float* const line = out.row(row);
      if (offsets) Lanes{}.each(outputs, [&](int64_t i) { line[i] += offsets[i]; });
      if (relu) Lanes{}.each(outputs, [&](int64_t i) { line[i] = larger(line[i], 0.0f); });
    }
  });
  return result;
}

// Some rows of the weight's and the bias's gradient, from those columns of `grad`.
void differentiate_weight(const Layer& layer, Matrix grad, Matrix grad_weight, float* grad_bias) {
  alignas(64) static thread_local float storage[kTile * (kDepth + kAlign)];
  const int64_t inputs = grad_weight.columns;
  for (int64_t first = 0, depth; first < grad.rows; first += depth) {
    const int64_t left = grad.rows - first;
    depth = left < kAlign ? left : smaller(left / kAlign * kAlign, kDepth);
    const Matrix turned{storage, grad.columns, depth, kDepth + kAlign};
    transpose(grad.block(first, 0, depth, grad.columns), turned);
    multiply(turned, layer.x.block(first, 0, depth, inputs),
             grad_weight.block(0, 0, grad.columns, layer.x.columns), first > 0);
    multiply(turned, layer.constant.block(first, 0, depth, inputs),
             grad_weight.block(0, layer.x.columns, grad.columns, inputs), first > 0);
    for (int64_t unit = 0; unit < grad.columns; ++unit) {
      const float* const line = turned.row(unit);
      const float sum = Lanes{}.sum<float>(depth, [&](int64_t row) { return line[row]; });
      grad_bias[unit] = first > 0 ? grad_bias[unit] + sum : sum;
    }
  }
}

// The gradients of x (with no columns unless `for_x`), the weight and the bias. `output` is given
// after a ReLU.
std::tuple<Tensor, Tensor, Tensor> linear_backward(Tensor grad, Tensor x, Tensor weight,
                                                   std::optional<Tensor> constant,
                                                   std::optional<Tensor> output, bool for_x) {
  const Launch run("linear_backward", x);
  const Layer layer(run, x, constant, weight);
  const int64_t rows = layer.x.rows, inputs = layer.weight.columns, outputs = layer.weight.rows;
  grad = run.values(grad, "grad", {rows, outputs});
  output = run.values(output, "output", {rows, outputs});

  const Tensor masked = output ? run.empty({rows, outputs}) : grad;
  Tensor grad_x = run.empty({rows, for_x ? layer.x.columns : 0});
  const Matrix pull = matrix(masked), to_x = matrix(grad_x);
  const float *const whole = data<float>(grad), *const passed = data<float>(output);
  tiles(rows, layer.products(), [&](int64_t first, int64_t count) {
    const int64_t base = first * outputs;
    Lanes{}.each(passed ? count * outputs : 0, [=](int64_t i) {
      const float value = whole[base + i];
      pull.data[base + i] = passed[base + i] > 0 ? value : 0;
    });
    multiply(pull.block(first, 0, count, outputs), layer.weight,
             to_x.block(first, 0, count, inputs), false);
  });

  Tensor grad_weight = run.empty({outputs, inputs}), grad_bias = run.empty({outputs});
  const Matrix to_weight = matrix(grad_weight);
  float* const to_bias = data<float>(grad_bias);
  tiles(outputs, rows * inputs, [&](int64_t first, int64_t count) {
    differentiate_weight(layer, pull.block(0, first, rows, count),
                         to_weight.block(first, 0, count, inputs), to_bias + first);
  });
  return {grad_x, grad_weight, grad_bias};
}

bool linear_available(Tensor) {
  return micro_kernel() != nullptr && vector_level() != VectorLevel::kPortable;
}

}  // namespace

DGNN_OP(linear, "(Tensor x, Tensor weight, Tensor? bias, bool relu, Tensor? constant) -> Tensor")
DGNN_OP(linear_backward,
        "(Tensor grad, Tensor x, Tensor weight, Tensor? constant, Tensor? output, bool for_x) "
        "-> (Tensor, Tensor, Tensor)")
DGNN_OP(linear_available, "(Tensor on_cpu) -> bool")

}  // namespace dgnn
