// Attention over each node's ring, in place. Keys and values are both the mail plus its positional
// encoding: the caller applies W_K to the query before, and W_V to the result after.
#include "ops/rings.h"

namespace dgnn {
namespace {

// One node's mails, by place.
template <typename T, bool Encoded>
struct Keys {
  const T* mails;
  const T* positions;
  Ring ring;
  int64_t width;

  INLINE auto at(int64_t place) const {
    const T* const mail = mails + ring.slot(place) * width;
    const T* const position = Encoded ? positions + place * width : mail;
    return [=](int64_t column) {
      return Encoded ? Sum<T>(mail[column]) + Sum<T>(position[column]) : Sum<T>(mail[column]);
    };
  }

  // products[place] = scale * (key at place) . vector
  KERNEL void dot(const T* vector, Sum<T> scale, Sum<T>* products, Lanes lanes) const {
    for (int64_t place = 0; place < ring.filled; ++place) {
      const auto key = at(place);
      const Sum<T> product = lanes.sum<Sum<T>>(
          width, [&](int64_t column) { return key(column) * Sum<T>(vector[column]); });
      if (lanes.first()) products[place] = product * scale;
    }
    lanes.sync();
  }

  // out = the sum of weights[place] * (key at place)
  KERNEL void mix(const Sum<T>* weights, T* out, Lanes lanes) const {
    lanes.sync();
    lanes.combine<Sum<T>>(
        width, ring.filled,
        [&](int64_t place) {
          return [key = at(place), weight = weights[place]](int64_t column) {
            return weight * key(column);
          };
        },
        [&](int64_t column, Sum<T> total) { out[column] = T(total); });
  }
};

// What the forward and backward passes both take. A row is one head of one node.
struct Attention {
  Mailbox box;
  const int64_t* nodes;
  const void* positions;
  int64_t rows, heads;
  double scale;

  template <typename T, bool Encoded>
  KERNEL Keys<T, Encoded> keys(int64_t row, Lanes lanes) const {
    const int64_t node = nodes[row / heads];
    if (row + heads < rows) {
      const int64_t part = box.slots * box.width / heads;
      lanes.prefetch(box.at<T>(nodes[row / heads + 1], 0) + row % heads * part, part * sizeof(T));
    }
    return {box.at<T>(node, 0), static_cast<const T*>(positions), box.ring(node), box.width};
  }

  int64_t cost() const { return 2 * box.slots * box.width; }
};

template <typename T, bool Encoded>
void attend(const Launch& run, Attention on, const T* queries, float dropout, const int64_t* seed,
            T* out, Sum<T>* all_softmax, Sum<T>* all_weights) {
  run.rows<T>(on.rows, on.cost(), [=] KERNEL(int64_t row, Lanes lanes) {
    const auto keys = on.keys<T, Encoded>(row, lanes);
    const int64_t slots = on.box.slots, filled = keys.ring.filled;
    Sum<T>*const softmax = all_softmax + row * slots, *const weights = all_weights + row * slots;

    keys.dot(queries + row * keys.width, Sum<T>(on.scale), softmax, lanes);
    Sum<T> top = -INFINITY;
    lanes.few(filled, [&](int64_t place) { top = larger(top, softmax[place]); });
    top = lanes.max(top);
    lanes.each(filled, [&](int64_t place) { softmax[place] = exponential(softmax[place] - top); });
    const Sum<T> share =
        1 / lanes.tally<Sum<T>>(filled, [&](int64_t place) { return softmax[place]; });
    const Sum<T> boost = 1 / (1 - Sum<T>(dropout));
    lanes.few(slots, [&](int64_t place) {
      softmax[place] = place < filled ? softmax[place] * share : 0;
      const bool kept = !seed || uniform(*seed, row * slots + place) >= dropout;
      weights[place] = softmax[place] * (boost * kept);
    });
    keys.mix(weights, out + row * keys.width, lanes);
  });
}

template <typename T, bool Encoded>
void attend_backward(const Launch& run, Attention on, const T* grad, const Sum<T>* all_softmax,
                     const Sum<T>* all_weights, Sum<T>* scratch, T* grad_queries) {
  run.rows<T>(on.rows, on.cost(), [=] KERNEL(int64_t row, Lanes lanes) {
    const auto keys = on.keys<T, Encoded>(row, lanes);
    const int64_t base = row * on.box.slots, filled = keys.ring.filled;
    const Sum<T>*const softmax = all_softmax + base, *const weights = all_weights + base;
    Sum<T>* const pull = scratch + base;

    keys.dot(grad + row * keys.width, Sum<T>(on.scale), pull, lanes);
    const Sum<T> mean =
        lanes.tally<Sum<T>>(filled, [&](int64_t place) { return weights[place] * pull[place]; });
    lanes.few(filled, [&](int64_t place) {
      pull[place] = weights[place] * pull[place] - softmax[place] * mean;
    });
    keys.mix(pull, grad_queries + row * keys.width, lanes);
  });
}

// Checks the shared arguments, and makes the tensors contiguous.
Attention prepare(const Launch& run, Tensor& per_head, const char* name, const Tensor& mail,
                  const Tensor& count, Tensor& nodes, std::optional<Tensor>& positions,
                  double scale) {
  const Mailbox box(run, mail, count);
  nodes = run.indices(nodes, "nodes", {kAny});
  per_head = run.values(per_head, name, {nodes.size(0), kAny, box.width});
  positions = run.values(positions, "positions", {box.slots, box.width});
  run.check_range(nodes, box.nodes, "nodes");
  const int64_t heads = per_head.size(1);
  return {box,  data<int64_t>(nodes), dgnn::data<void>(positions), nodes.size(0) * heads, heads,
          scale};
}

std::tuple<Tensor, Tensor, Tensor> mailbox_attention(Tensor query, Tensor mail, Tensor count,
                                                     Tensor nodes, std::optional<Tensor> positions,
                                                     double scale, double dropout,
                                                     std::optional<Tensor> seed) {
  const Launch run("mailbox_attention", mail);
  run.require(dropout >= 0 && dropout < 1, "dropout must be in [0, 1), not ", dropout);
  run.require(dropout == 0 || seed.has_value(), "dropout needs a seed");
  if (seed) seed = run.input(*seed, "seed", {}, ScalarType::Long);
  const Attention on = prepare(run, query, "query", mail, count, nodes, positions, scale);

  const int64_t rows = nodes.size(0);
  Tensor out = run.empty({rows, on.heads, on.box.width});
  Tensor softmax = run.empty({rows, on.heads, on.box.slots}, run.sum_dtype());
  Tensor weights = run.empty({rows, on.heads, on.box.slots}, run.sum_dtype());
  run.dispatch([&](auto type) {
    using T = decltype(type);
    (positions ? attend<T, true> : attend<T, false>)(run, on, data<T>(query), float(dropout),
                                                     data<int64_t>(seed), data<T>(out),
                                                     data<Sum<T>>(softmax), data<Sum<T>>(weights));
  });
  return {out, softmax, weights};
}

Tensor mailbox_attention_backward(Tensor grad, Tensor mail, Tensor count, Tensor nodes,
                                  std::optional<Tensor> positions, double scale, Tensor softmax,
                                  Tensor weights) {
  const Launch run("mailbox_attention_backward", mail);
  const Attention on = prepare(run, grad, "grad", mail, count, nodes, positions, scale);
  const int64_t rows = nodes.size(0);
  softmax = run.input(softmax, "softmax", {rows, on.heads, on.box.slots}, run.sum_dtype());
  weights = run.input(weights, "weights", {rows, on.heads, on.box.slots}, run.sum_dtype());

  Tensor grad_query = run.empty({rows, on.heads, on.box.width});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    const Buffer<Sum<T>> scratch = run.buffer<Sum<T>>(on.rows * on.box.slots);
    (positions ? attend_backward<T, true>
               : attend_backward<T, false>)(run, on, data<T>(grad), data<Sum<T>>(softmax),
                                            data<Sum<T>>(weights), scratch.data,
                                            data<T>(grad_query));
  });
  return grad_query;
}

}  // namespace

DGNN_OP(mailbox_attention,
        "(Tensor query, Tensor mail, Tensor count, Tensor nodes, Tensor? positions, float scale, "
        "float dropout, Tensor? seed) -> (Tensor, Tensor, Tensor)")
DGNN_OP(mailbox_attention_backward,
        "(Tensor grad, Tensor mail, Tensor count, Tensor nodes, Tensor? positions, float scale, "
        "Tensor softmax, Tensor weights) -> Tensor")

}  // namespace dgnn
