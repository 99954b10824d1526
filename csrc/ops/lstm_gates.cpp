// The element-wise half of an LSTM cell. Gates are in torch's order: input, forget, cell, output.
#include "core/device.h"

namespace dgnn {
namespace {

template <typename S>
struct Unit {
  S input, forget, candidate, output, cell, squashed;

  template <typename T>
  INLINE Unit(const T* gates, int64_t width, T old_cell)
      : input(sigmoid(S(gates[0]))),
        forget(sigmoid(S(gates[width]))),
        candidate(hyperbolic_tangent(S(gates[2 * width]))),
        output(sigmoid(S(gates[3 * width]))),
        cell(forget * S(old_cell) + input * candidate),
        squashed(hyperbolic_tangent(cell)) {}
};

template <typename T>
struct Cells {
  const T *gates, *cell;
  const bool* active;
  int64_t rows, width;

  INLINE Sum<T> on(int64_t row) const { return !active || active[row]; }

  INLINE Unit<Sum<T>> unit(int64_t row, int64_t column) const {
    return {gates + row * 4 * width + column, width, cell[row * width + column]};
  }
};

template <typename T>
void step(const Launch& run, Cells<T> in, T* hidden, T* cell) {
  run.rows<T>(in.rows, 12 * in.width, [=] KERNEL(int64_t row, Lanes lanes) {
    const Sum<T> on = in.on(row);
    lanes.each(in.width, [&](int64_t column) {
      const auto unit = in.unit(row, column);
      hidden[row * in.width + column] = T(on * unit.output * unit.squashed);
      cell[row * in.width + column] = T(on * unit.cell);
    });
  });
}

// The activations are computed again, which is cheaper than storing them.
template <typename T>
void step_backward(const Launch& run, Cells<T> in, const T* grad_hidden, const T* grad_new_cell,
                   T* grad_gates, T* grad_cell) {
  using S = Sum<T>;
  run.rows<T>(in.rows, 16 * in.width, [=] KERNEL(int64_t row, Lanes lanes) {
    const int64_t width = in.width, base = row * width;
    const S on = in.on(row), cell_on = grad_new_cell ? on : 0;
    const T* const later = grad_new_cell ? grad_new_cell : grad_hidden;
    T* const gates = grad_gates + 4 * base;
    lanes.each(width, [&](int64_t column) {
      const auto unit = in.unit(row, column);
      const S hidden = on * S(grad_hidden[base + column]);
      const S cell = hidden * unit.output * (1 - unit.squashed * unit.squashed) +
                     cell_on * S(later[base + column]);
      gates[column] = T(cell * unit.candidate * unit.input * (1 - unit.input));
      gates[width + column] = T(cell * S(in.cell[base + column]) * unit.forget * (1 - unit.forget));
      gates[2 * width + column] = T(cell * unit.input * (1 - unit.candidate * unit.candidate));
      gates[3 * width + column] = T(hidden * unit.squashed * unit.output * (1 - unit.output));
      grad_cell[base + column] = T(cell * unit.forget);
    });
  });
}

int64_t prepare(const Call& call, Tensor& gates, Tensor& cell, std::optional<Tensor>& active) {
  cell = call.values(cell, "cell", {kAny, kAny});
  gates = call.values(gates, "gates", {cell.size(0), 4 * cell.size(1)});
  if (active) active = call.input(*active, "active", {cell.size(0)}, ScalarType::Bool);
  return cell.size(0);
}

std::tuple<Tensor, Tensor> lstm_gates(Tensor gates, Tensor cell, std::optional<Tensor> active) {
  const Launch run("lstm_gates", gates);
  const int64_t rows = prepare(run, gates, cell, active), width = cell.size(1);
  Tensor hidden = run.empty({rows, width}), new_cell = run.empty({rows, width});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    step<T>(run, {data<T>(gates), data<T>(cell), data<bool>(active), rows, width}, data<T>(hidden),
            data<T>(new_cell));
  });
  return {hidden, new_cell};
}

std::tuple<Tensor, Tensor> lstm_gates_backward(Tensor grad_hidden,
                                               std::optional<Tensor> grad_new_cell, Tensor gates,
                                               Tensor cell, std::optional<Tensor> active) {
  const Launch run("lstm_gates_backward", gates);
  const int64_t rows = prepare(run, gates, cell, active), width = cell.size(1);
  grad_hidden = run.values(grad_hidden, "grad_hidden", {rows, width});
  grad_new_cell = run.values(grad_new_cell, "grad_new_cell", {rows, width});
  Tensor grad_gates = run.empty({rows, 4 * width}), grad_cell = run.empty({rows, width});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    step_backward<T>(run, {data<T>(gates), data<T>(cell), data<bool>(active), rows, width},
                     data<T>(grad_hidden), data<T>(grad_new_cell), data<T>(grad_gates),
                     data<T>(grad_cell));
  });
  return {grad_gates, grad_cell};
}

}  // namespace

DGNN_OP(lstm_gates, "(Tensor gates, Tensor cell, Tensor? active) -> (Tensor, Tensor)")
DGNN_OP(lstm_gates_backward,
        "(Tensor grad_hidden, Tensor? grad_new_cell, Tensor gates, Tensor cell, Tensor? active) "
        "-> (Tensor, Tensor)")

}  // namespace dgnn
