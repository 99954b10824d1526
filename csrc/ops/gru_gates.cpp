// The element-wise half of a GRU cell. Gates are in torch's order: reset, update, candidate.
#include "core/device.h"

namespace dgnn {
namespace {

template <typename S>
struct GruUnit {
  S reset, update, recurrent, candidate;

  template <typename T>
  INLINE GruUnit(const T* from_input, const T* from_hidden, int64_t width)
      : reset(sigmoid(S(from_input[0]) + S(from_hidden[0]))),
        update(sigmoid(S(from_input[width]) + S(from_hidden[width]))),
        recurrent(S(from_hidden[2 * width])),
        candidate(hyperbolic_tangent(S(from_input[2 * width]) + reset * recurrent)) {}
};

template <typename T>
struct GruRows {
  const T *from_input, *from_hidden, *hidden;
  int64_t rows, width;

  GruRows(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& state)
      : from_input(data<T>(input_gates)),
        from_hidden(data<T>(hidden_gates)),
        hidden(data<T>(state)),
        rows(state.size(0)),
        width(state.size(1)) {}

  INLINE GruUnit<Sum<T>> unit(int64_t row, int64_t column) const {
    const int64_t at = 3 * row * width + column;
    return {from_input + at, from_hidden + at, width};
  }
};

template <typename T>
void gru_step(const Launch& run, GruRows<T> in, T* out) {
  run.rows<T>(in.rows, 12 * in.width, [=] KERNEL(int64_t row, Lanes lanes) {
    lanes.each(in.width, [&](int64_t column) {
      const auto unit = in.unit(row, column);
      const int64_t at = row * in.width + column;
      out[at] = T(unit.candidate + unit.update * (Sum<T>(in.hidden[at]) - unit.candidate));
    });
  });
}

template <typename T>
void gru_step_backward(const Launch& run, GruRows<T> in, const T* grad, T* to_input, T* to_hidden,
                       T* to_state) {
  using S = Sum<T>;
  run.rows<T>(in.rows, 18 * in.width, [=] KERNEL(int64_t row, Lanes lanes) {
    const int64_t width = in.width;
    lanes.each(width, [&](int64_t column) {
      const auto unit = in.unit(row, column);
      const int64_t at = row * width + column, gate = 3 * row * width + column;
      const S fresh = S(grad[at]) * (1 - unit.update);
      const S candidate = fresh * (1 - unit.candidate * unit.candidate);
      const T reset = T(candidate * unit.recurrent * unit.reset * (1 - unit.reset));
      const T update = T(fresh * unit.update * (S(in.hidden[at]) - unit.candidate));
      to_input[gate] = reset;
      to_hidden[gate] = reset;
      to_input[gate + width] = update;
      to_hidden[gate + width] = update;
      to_input[gate + 2 * width] = T(candidate);
      to_hidden[gate + 2 * width] = T(candidate * unit.reset);
      to_state[at] = T(S(grad[at]) * unit.update);
    });
  });
}

void check_gates(const Call& call, Tensor& input_gates, Tensor& hidden_gates, Tensor& hidden) {
  hidden = call.values(hidden, "hidden", {kAny, kAny});
  input_gates = call.values(input_gates, "input_gates", {hidden.size(0), 3 * hidden.size(1)});
  hidden_gates = call.values(hidden_gates, "hidden_gates", {hidden.size(0), 3 * hidden.size(1)});
}

Tensor gru_gates(Tensor input_gates, Tensor hidden_gates, Tensor hidden) {
  const Launch run("gru_gates", input_gates);
  check_gates(run, input_gates, hidden_gates, hidden);
  Tensor out = run.empty({hidden.size(0), hidden.size(1)});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    gru_step<T>(run, {input_gates, hidden_gates, hidden}, data<T>(out));
  });
  return out;
}

std::tuple<Tensor, Tensor, Tensor> gru_gates_backward(Tensor grad, Tensor input_gates,
                                                      Tensor hidden_gates, Tensor hidden) {
  const Launch run("gru_gates_backward", input_gates);
  check_gates(run, input_gates, hidden_gates, hidden);
  const int64_t rows = hidden.size(0), width = hidden.size(1);
  grad = run.values(grad, "grad", {rows, width});
  Tensor to_input = run.empty({rows, 3 * width}), to_hidden = run.empty({rows, 3 * width});
  Tensor to_state = run.empty({rows, width});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    gru_step_backward<T>(run, {input_gates, hidden_gates, hidden}, data<T>(grad), data<T>(to_input),
                         data<T>(to_hidden), data<T>(to_state));
  });
  return {to_input, to_hidden, to_state};
}

}  // namespace

DGNN_OP(gru_gates, "(Tensor input_gates, Tensor hidden_gates, Tensor hidden) -> Tensor")
DGNN_OP(gru_gates_backward,
        "(Tensor grad, Tensor input_gates, Tensor hidden_gates, Tensor hidden) "
        "-> (Tensor, Tensor, Tensor)")

}  // namespace dgnn
