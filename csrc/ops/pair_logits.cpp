// A 2-layer MLP on pairs of nodes, whose first layer was applied to each node once:
// sides[node] = [its term as a source | its term as a destination].
#include "core/device.h"

namespace dgnn {
namespace {

struct Pairs {
  const int64_t *src, *dst;
  int64_t count, candidates, nodes, width;

  // Numbers of half rows of `sides`.
  INLINE int64_t source(int64_t pair) const { return 2 * src[pair / candidates]; }
  INLINE int64_t destination(int64_t pair) const { return 2 * dst[pair] + 1; }
};

template <typename T>
void score(const Launch& run, Pairs pairs, const T* sides, const T* weight, const T* bias,
           T* logits) {
  using S = Sum<T>;
  run.rows<T>(pairs.count, pairs.width, [=] KERNEL(int64_t pair, Lanes lanes) {
    const T* const left = sides + pairs.source(pair) * pairs.width;
    const T* const right = sides + pairs.destination(pair) * pairs.width;
    const S total = lanes.sum<S>(pairs.width, [&](int64_t column) {
      return larger<S>(S(left[column]) + S(right[column]), 0) * S(weight[column]);
    });
    if (lanes.first()) logits[pair] = T(total + S(*bias));
  });
}

// With `open` the gradient summed over a half row's pairs where the ReLU passes, the half row's
// gradient is open * weight, and its share of the weight's gradient is open * itself.
template <typename T>
void score_backward(const Launch& run, Pairs pairs, const T* grad, const T* sides, const T* weight,
                    T* grad_sides, Sum<T>* weight_shares) {
  using S = Sum<T>;
  const Buffer<int64_t> buffer = run.buffer<int64_t>(2 * pairs.count);
  int64_t* const keys = buffer.data;
  run.items(pairs.count, [=] KERNEL(int64_t pair) {
    // Pairs with no gradient, as padding has, would otherwise be the largest group.
    const bool idle = S(grad[pair]) == 0;
    keys[2 * pair] = idle ? kNoKey : pairs.source(pair);
    keys[2 * pair + 1] = idle ? kNoKey : pairs.destination(pair);
  });
  const Groups groups = run.group_by(keys, 2 * pairs.count, 2 * pairs.nodes);
  run.groups<T>(groups, pairs.width, [=] KERNEL(Group group, Lanes lanes) {
    const int64_t base = group.key * pairs.width;
    const T* const own = sides + base;
    lanes.combine<S>(
        pairs.width, group.size,
        [&](int64_t member) {
          const int64_t item = group.members[member];
          const T* const other = sides + keys[item ^ 1] * pairs.width;
          const S pull = S(grad[item / 2]);
          return
              [=](int64_t column) { return S(own[column]) + S(other[column]) > 0 ? pull : S(0); };
        },
        [&](int64_t column, S open) {
          grad_sides[base + column] = T(open * S(weight[column]));
          weight_shares[base + column] = open * S(own[column]);
        });
  });
}

Pairs prepare(const Launch& run, Tensor& sides, Tensor& src, Tensor& dst, Tensor& weight) {
  weight = run.values(weight, "weight", {kAny});
  sides = run.values(sides, "sides", {kAny, 2 * weight.size(0)});
  src = run.indices(src, "src", {kAny});
  dst = run.indices(dst, "dst", {src.size(0), kAny});
  run.check_range(src, sides.size(0), "src");
  run.check_range(dst, sides.size(0), "dst");
  return {data<int64_t>(src), data<int64_t>(dst), dst.numel(),
          dst.size(1),        sides.size(0),      weight.size(0)};
}

Tensor pair_logits(Tensor sides, Tensor src, Tensor dst, Tensor weight, Tensor bias) {
  const Launch run("pair_logits", sides);
  const Pairs pairs = prepare(run, sides, src, dst, weight);
  bias = run.values(bias, "bias", {});
  Tensor logits = run.empty({src.size(0), pairs.candidates});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    score(run, pairs, data<T>(sides), data<T>(weight), data<T>(bias), data<T>(logits));
  });
  return logits;
}

std::tuple<Tensor, Tensor> pair_logits_backward(Tensor grad, Tensor sides, Tensor src, Tensor dst,
                                                Tensor weight) {
  const Launch run("pair_logits_backward", sides);
  const Pairs pairs = prepare(run, sides, src, dst, weight);
  grad = run.values(grad, "grad", {src.size(0), pairs.candidates});
  Tensor grad_sides = run.empty({pairs.nodes, 2 * pairs.width});
  Tensor shares = run.empty({2 * pairs.nodes, pairs.width}, run.sum_dtype());
  run.fill_bytes(grad_sides, 0);
  run.fill_bytes(shares, 0);
  run.dispatch([&](auto type) {
    using T = decltype(type);
    score_backward(run, pairs, data<T>(grad), data<T>(sides), data<T>(weight), data<T>(grad_sides),
                   data<Sum<T>>(shares));
  });
  return {grad_sides, shares};
}

}  // namespace

DGNN_OP(pair_logits, "(Tensor sides, Tensor src, Tensor dst, Tensor weight, Tensor bias) -> Tensor")
DGNN_OP(pair_logits_backward,
        "(Tensor grad, Tensor sides, Tensor src, Tensor dst, Tensor weight) -> (Tensor, Tensor)")

}  // namespace dgnn
