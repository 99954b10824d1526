// Attention over rows of a table that a ring names by id. An entry's score is the sum of a bias for
// its place and one for its code, so no row is read before its weight is known.
#include "ops/softmax.h"

namespace dgnn {
namespace {

struct References {
  const int64_t* ids;
  int64_t rows, slots, heads, width;

  // An empty place has no weight, so any row serves for it.
  template <typename T>
  INLINE const T* at(const T* table, int64_t row, int64_t place) const {
    return table + larger<int64_t>(ids[row * slots + place], 0) * width;
  }

  // The places up to the last that is not empty.
  INLINE int64_t used(int64_t row) const {
    int64_t count = slots;
    while (count > 0 && ids[row * slots + count - 1] < 0) --count;
    return count;
  }

  template <typename T>
  KERNEL void prefetch_after(const T* table, int64_t row, Lanes lanes) const {
    if (row + 1 == rows) return;
    for (int64_t place = 0; place < slots && ids[(row + 1) * slots + place] >= 0; ++place) {
      lanes.prefetch(at(table, row + 1, place), width * sizeof(T));
    }
  }
};

template <typename T>
void attend(const Launch& run, References ring, const T* table, const int64_t* codes,
            const T* place_bias, const T* code_bias, float dropout, const int64_t* seed, T* out,
            Sum<T>* weights) {
  using S = Sum<T>;
  run.rows<T>(ring.rows, ring.heads * ring.slots * ring.width,
              [=] KERNEL(int64_t row, Lanes lanes) {
                ring.prefetch_after(table, row, lanes);
                const int64_t slots = ring.slots, first = row * slots, used = ring.used(row);
                for (int64_t head = 0; head < ring.heads; ++head) {
                  S* const scores = weights + (row * ring.heads + head) * slots;
                  lanes.few(slots, [&](int64_t place) {
                    const bool dropped = dropout > 0 && uniform(*seed, first + place) < dropout;
                    const S score = S(place_bias[place * ring.heads + head]) +
                                    S(code_bias[codes[first + place] * ring.heads + head]);
                    scores[place] = (ring.ids[first + place] < 0) | dropped ? S(-INFINITY) : score;
                  });
                  softmax(scores, slots, lanes);
                  T* const mixed = out + (row * ring.heads + head) * ring.width;
                  lanes.combine<S>(
                      ring.width, used,
                      [&](int64_t place) {
                        return [values = ring.at(table, row, place), weight = scores[place]](
                                   int64_t column) { return weight * S(values[column]); };
                      },
                      [&](int64_t column, S sum) { mixed[column] = T(sum); });
                }
              });
}

template <typename T>
void attend_backward(const Launch& run, References ring, const T* table, const T* grad,
                     const Sum<T>* weights, Sum<T>* grad_scores) {
  using S = Sum<T>;
  run.rows<T>(
      ring.rows, ring.heads * ring.slots * ring.width, [=] KERNEL(int64_t row, Lanes lanes) {
        const int64_t used = ring.used(row);
        for (int64_t head = row * ring.heads; head < (row + 1) * ring.heads; ++head) {
          const S* const weight = weights + head * ring.slots;
          S* const out = grad_scores + head * ring.slots;
          const T* const given = grad + head * ring.width;
          S mean = 0;
          for (int64_t place = 0; place < used; ++place) {
            const T* const values = ring.at(table, row, place);
            const S product = lanes.sum<S>(
                ring.width, [&](int64_t column) { return S(values[column]) * S(given[column]); });
            mean += weight[place] * product;
            if (lanes.first()) out[place] = product;
          }
          lanes.sync();
          lanes.few(ring.slots, [&](int64_t place) {
            out[place] = place < used ? weight[place] * (out[place] - mean) : 0;
          });
        }
      });
}

References prepare(const Launch& run, const Tensor& table, Tensor& ids, int64_t heads) {
  run.check_range(data<int64_t>(ids), ids.numel(), table.size(0), "ids", kNoKey);
  return {data<int64_t>(ids), ids.size(0), ids.size(1), heads, table.size(1)};
}

std::tuple<Tensor, Tensor> ring_attention(Tensor table, Tensor ids, Tensor codes, Tensor place_bias,
                                          Tensor code_bias, double dropout,
                                          std::optional<Tensor> seed) {
  const Launch run("ring_attention", table);
  run.require(dropout >= 0 && dropout < 1, "dropout must be in [0, 1), not ", dropout);
  run.require(dropout == 0 || seed.has_value(), "dropout needs a seed");
  if (seed) seed = run.input(*seed, "seed", {}, ScalarType::Long);
  run.state(table, "table", {kAny, kAny}, run.dtype());
  ids = run.indices(ids, "ids", {kAny, kAny});
  codes = run.indices(codes, "codes", {ids.size(0), ids.size(1)});
  place_bias = run.values(place_bias, "place_bias", {ids.size(1), kAny});
  code_bias = run.values(code_bias, "code_bias", {kAny, place_bias.size(1)});
  const References ring = prepare(run, table, ids, place_bias.size(1));
  run.check_range(codes, code_bias.size(0), "codes");

  Tensor out = run.empty({ring.rows, ring.heads, ring.width});
  Tensor weights = run.empty({ring.rows, ring.heads, ring.slots}, run.sum_dtype());
  run.dispatch([&](auto type) {
    using T = decltype(type);
    attend(run, ring, data<T>(table), data<int64_t>(codes), data<T>(place_bias), data<T>(code_bias),
           float(dropout), data<int64_t>(seed), data<T>(out), data<Sum<T>>(weights));
  });
  return {out, weights};
}

Tensor ring_attention_backward(Tensor grad, Tensor table, Tensor ids, Tensor weights) {
  const Launch run("ring_attention_backward", table);
  run.state(table, "table", {kAny, kAny}, run.dtype());
  ids = run.indices(ids, "ids", {kAny, kAny});
  grad = run.values(grad, "grad", {ids.size(0), kAny, table.size(1)});
  weights =
      run.input(weights, "weights", {ids.size(0), grad.size(1), ids.size(1)}, run.sum_dtype());
  const References ring = prepare(run, table, ids, grad.size(1));

  Tensor grad_scores = run.empty({ring.rows, ring.heads, ring.slots}, run.sum_dtype());
  run.dispatch([&](auto type) {
    using T = decltype(type);
    attend_backward(run, ring, data<T>(table), data<T>(grad), data<Sum<T>>(weights),
                    data<Sum<T>>(grad_scores));
  });
  return grad_scores;
}

}  // namespace

DGNN_OP(ring_attention,
        "(Tensor table, Tensor ids, Tensor codes, Tensor place_bias, Tensor code_bias, "
        "float dropout, Tensor? seed) -> (Tensor, Tensor)")
DGNN_OP(ring_attention_backward,
        "(Tensor grad, Tensor table, Tensor ids, Tensor weights) -> Tensor")

}  // namespace dgnn
