// Attention over each node's ring, in place. Keys and values are both the mail plus its positional
// encoding: the caller applies W_K to the query before, and W_V to the result after.
#include "ops/rings.h"
#include "ops/softmax.h"

namespace dgnn {
namespace {

// What the forward and backward passes both take.
struct Attention {
  Mailbox box;
  const int64_t* nodes;
  const void* positions;
  int64_t rows, heads;
  double scale;

  template <typename T>
  KERNEL auto keys(int64_t row, Lanes lanes) const {
    const int64_t width = box.width;
    const T *const mails = box.at<T>(nodes[row], 0), *const table =
                                                         static_cast<const T*>(positions);
    const T* const next = box.at<T>(nodes[smaller(row + 1, rows - 1)], 0);
    const Ring ring = box.ring(nodes[row]);
    const Sum<T> encoded = table != nullptr;
    const auto at = lanes.staged<Sum<T>>(width, ring.filled, [=](int64_t place) {
      lanes.prefetch(next + place * width, width * sizeof(T));
      const T* const mail = mails + ring.slot(place) * width;
      const T* const position = table ? table + place * width : mail;
      return
          [=](int64_t column) { return Sum<T>(mail[column]) + encoded * Sum<T>(position[column]); };
    });
    return Keys<T, decltype(at)>{at, ring.filled, width};
  }

  int64_t cost() const { return 2 * heads * box.slots * box.width; }
};

// Each pass is done for all heads before the next, so that their latencies overlap.
template <typename T>
void attend(const Launch& run, Attention on, const T* queries, float dropout, const int64_t* seed,
            T* out, Sum<T>* softmax, Sum<T>* weights) {
  run.rows<T>(on.rows, on.cost(), [=] KERNEL(int64_t row, Lanes lanes) {
    const auto keys = on.keys<T>(row, lanes);
    const int64_t slots = on.box.slots, filled = keys.filled;
    const int64_t first = row * on.heads, last = first + on.heads;

    for (int64_t head = first; head < last; ++head) {
      keys.dot(queries + head * keys.width, Sum<T>(on.scale), softmax + head * slots, lanes);
    }
    lanes.sync();
    for (int64_t head = first; head < last; ++head) {
      Sum<T>* const scores = softmax + head * slots;
      Sum<T> top = -INFINITY;
      lanes.few(filled, [&](int64_t place) { top = larger(top, scores[place]); });
      top = lanes.max(top);
      lanes.few(slots,
                [&](int64_t place) { scores[place] = place < filled ? scores[place] - top : 0; });
    }
    lanes.sync();
    Sum<T>* const all = softmax + first * slots;
    lanes.each(on.heads * slots, [&](int64_t i) { all[i] = exponential(all[i]); });
    lanes.sync();
    const Sum<T> boost = 1 / (1 - Sum<T>(dropout));
    for (int64_t head = first; head < last; ++head) {
      Sum<T>* const scores = softmax + head * slots;
      const Sum<T> share =
          1 / lanes.tally<Sum<T>>(filled, [&](int64_t place) { return scores[place]; });
      lanes.few(slots, [&](int64_t place) {
        scores[place] = place < filled ? scores[place] * share : 0;
        const bool kept = !seed || uniform(*seed, head * slots + place) >= dropout;
        weights[head * slots + place] = scores[place] * (boost * kept);
      });
    }
    lanes.sync();
    for (int64_t head = first; head < last; ++head) {
      keys.mix(weights + head * slots, out + head * keys.width, lanes);
    }
  });
}

template <typename T>
void attend_backward(const Launch& run, Attention on, const T* grad, const Sum<T>* softmax,
                     const Sum<T>* weights, Sum<T>* pull, T* grad_queries) {
  run.rows<T>(on.rows, on.cost(), [=] KERNEL(int64_t row, Lanes lanes) {
    const auto keys = on.keys<T>(row, lanes);
    const int64_t slots = on.box.slots, first = row * on.heads, last = first + on.heads;

    for (int64_t head = first; head < last; ++head) {
      keys.dot(grad + head * keys.width, Sum<T>(on.scale), pull + head * slots, lanes);
    }
    lanes.sync();
    for (int64_t base = first * slots; base < last * slots; base += slots) {
      const auto weighted = [&](int64_t place) {
        return weights[base + place] * pull[base + place];
      };
      const Sum<T> mean = lanes.tally<Sum<T>>(keys.filled, weighted);
      lanes.few(keys.filled, [&](int64_t place) {
        pull[base + place] = weighted(place) - softmax[base + place] * mean;
      });
    }
    lanes.sync();
    for (int64_t head = first; head < last; ++head) {
      keys.mix(pull + head * slots, grad_queries + head * keys.width, lanes);
    }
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
  return {box,           data<int64_t>(nodes), dgnn::data<void>(positions),
          nodes.size(0), per_head.size(1),     scale};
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
    attend(run, on, data<T>(query), float(dropout), data<int64_t>(seed), data<T>(out),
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
    const Buffer<Sum<T>> scratch = run.buffer<Sum<T>>(rows * on.heads * on.box.slots);
    attend_backward(run, on, data<T>(grad), data<Sum<T>>(softmax), data<Sum<T>>(weights),
                    scratch.data, data<T>(grad_query));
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
