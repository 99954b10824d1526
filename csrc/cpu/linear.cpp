// A dense layer on [x | constant]. CPU only: on CUDA, torch's own layer is the fastest.
// Threads split the rows as the other kernels do, so each finds its rows in its own cache.
#include <algorithm>

#include "cpu/launch.h"
#include "cpu/matrix.h"

namespace dgnn {
namespace {

// body(first, count) over shares of [0, total), where one unit costs `products` multiplications.
template <typename Body>
void share(int64_t total, int64_t products, const Body& body) {
  constexpr int64_t kUnit = 4, kGrain = 200'000;
  const int64_t units = round_up(total, kUnit) / kUnit, grain = kGrain / (kUnit * products + 1) + 1;
  torch::stable::parallel_for(0, units, grain, [&](int64_t from, int64_t to) {
    vectorised([&] { body(from * kUnit, smaller(to * kUnit, total) - from * kUnit); });
  });
}

Matrix matrix(const Tensor& tensor) {
  const int64_t rows = tensor.size(0), columns = tensor.size(1);
  return {data<float>(tensor), rows, columns, larger(tensor.stride(0), columns)};
}

// The checked operands. Each may be a slice of wider rows.
struct Layer {
  Matrix x, constant, weight;
  bool by_input;  // whether the weight is [inputs, outputs], which spares the forward pass a copy
  int64_t inputs, outputs;

  Layer(const Call& call, Tensor& x_tensor, std::optional<Tensor>& constant_tensor,
        Tensor& weight_tensor, bool by_input)
      : by_input(by_input) {
    call.require(micro_kernel() != nullptr, "this torch has no oneDNN micro-kernel");
    call.require(call.dtype() == ScalarType::Float, "x must be float32");
    x_tensor = call.matrix(x_tensor, "x", {kAny, kAny});
    x = matrix(x_tensor);
    constant = {x.data, x.rows, 0, 0};
    if (constant_tensor) {
      constant_tensor = call.matrix(*constant_tensor, "constant", {x.rows, kAny});
      constant = matrix(*constant_tensor);
    }
    inputs = x.columns + constant.columns;
    weight_tensor =
        call.matrix(weight_tensor, "weight", {by_input ? inputs : kAny, by_input ? kAny : inputs});
    weight = matrix(weight_tensor);
    outputs = by_input ? weight.columns : weight.rows;
    call.require(x.rows > 0 && x.columns > 0 && outputs > 0, "x and weight must not be empty");
  }

  // The part of a weight, or of its gradient, that belongs to some inputs.
  Matrix of_inputs(Matrix whole, int64_t first, int64_t count) const {
    return by_input ? whole.some_rows(first, count) : whole.some_columns(first, count);
  }
};

Tensor linear(Tensor x, Tensor weight, std::optional<Tensor> bias, bool relu,
              std::optional<Tensor> constant, bool by_input) {
  const Launch run("linear", x);
  const Layer layer(run, x, constant, weight, by_input);
  const int64_t outputs = layer.outputs, own = layer.x.columns;
  bias = run.values(bias, "bias", {outputs});

  Tensor result = run.empty({layer.x.rows, outputs});
  const Matrix y = matrix(result);
  const float* const offsets = data<float>(bias);
  share(y.rows, layer.inputs * outputs, [&](int64_t first, int64_t count) {
    const Matrix out = y.some_rows(first, count);
    multiply(layer.x.some_rows(first, count), layer.weight, !by_input, out, false);
    multiply(layer.constant.some_rows(first, count),
             layer.of_inputs(layer.weight, own, layer.inputs), !by_input, out, true);
    const float floor = relu ? 0 : -INFINITY;
    for (int64_t row = 0; row < count && (offsets || relu); ++row) {
      float* const line = out.row(row);
      if (offsets) {
        Lanes{}.each(outputs, [=](int64_t i) { line[i] = larger(line[i] + offsets[i], floor); });
      } else {
        Lanes{}.each(outputs, [=](int64_t i) { line[i] = larger(line[i], floor); });
      }
    }
  });
  return result;
}

void differentiate_weight(const Layer& layer, Matrix grad, Matrix to_weight, float* to_bias) {
  const int64_t own = layer.x.columns, total = to_weight.rows;
  share(total, grad.rows * to_weight.columns, [&](int64_t first, int64_t count) {
    if (layer.by_input) {
      const int64_t split = std::clamp(own, first, first + count), rest = first + count - split;
      multiply_turned(layer.x.some_columns(first, split - first), grad,
                      to_weight.some_rows(first, split - first));
      multiply_turned(layer.constant.some_columns(split - own, rest), grad,
                      to_weight.some_rows(split, rest));
    } else {
      const Matrix units = grad.some_columns(first, count), out = to_weight.some_rows(first, count);
      multiply_turned(units, layer.x, out.some_columns(0, own));
      if (own < layer.inputs)
        multiply_turned(units, layer.constant, out.some_columns(own, layer.inputs));
    }
    // The same share of the bias, in whole cache lines.
    const auto edge = [&](int64_t at) {
      return smaller(round_up(at * layer.outputs / total, kLine), layer.outputs);
    };
    const int64_t left = edge(first);
    Lanes{}.combine<float>(
        edge(first + count) - left, grad.rows,
        [&](int64_t row) { return [line = grad.row(row) + left](int64_t i) { return line[i]; }; },
        [&](int64_t i, float sum) { to_bias[left + i] = sum; });
  });
}

// The gradients of x (with no columns unless `for_x`), the weight and the bias. `output` is given
// after a ReLU.
std::tuple<Tensor, Tensor, Tensor> linear_backward(Tensor grad, Tensor x, Tensor weight,
                                                   std::optional<Tensor> constant,
                                                   std::optional<Tensor> output, bool by_input,
                                                   bool for_x) {
  const Launch run("linear_backward", x);
  const Layer layer(run, x, constant, weight, by_input);
  const int64_t rows = layer.x.rows, outputs = layer.outputs;
  grad = run.values(grad, "grad", {rows, outputs});
  output = run.values(output, "output", {rows, outputs});

  const Tensor masked = output ? run.empty({rows, outputs}) : grad;
  Tensor grad_x = run.empty({rows, for_x ? layer.x.columns : 0});
  const Matrix pull = matrix(masked), to_x = matrix(grad_x);
  const float *const whole = data<float>(grad), *const passed = data<float>(output);
  share(rows, layer.inputs * outputs, [&](int64_t first, int64_t count) {
    const int64_t base = first * outputs;
    Lanes{}.each(passed ? count * outputs : 0, [=](int64_t i) {
      const float value = whole[base + i];
      pull.data[base + i] = passed[base + i] > 0 ? value : 0;
    });
    multiply(pull.some_rows(first, count), layer.weight, by_input, to_x.some_rows(first, count),
             false);
  });

  Tensor grad_weight = run.empty({layer.weight.rows, layer.weight.columns});
  Tensor grad_bias = run.empty({outputs});
  differentiate_weight(layer, pull, matrix(grad_weight), data<float>(grad_bias));
  return {grad_x, grad_weight, grad_bias};
}

bool linear_available(Tensor) {
  return micro_kernel() != nullptr && vector_level() != VectorLevel::kPortable;
}

}  // namespace

DGNN_OP(
    linear,
    "(Tensor x, Tensor weight, Tensor? bias, bool relu, Tensor? constant, bool by_input) -> Tensor")
DGNN_OP(linear_backward,
        "(Tensor grad, Tensor x, Tensor weight, Tensor? constant, Tensor? output, bool by_input, "
        "bool for_x) -> (Tensor, Tensor, Tensor)")
DGNN_OP(linear_available, "(Tensor on_cpu) -> bool")

}  // namespace dgnn
