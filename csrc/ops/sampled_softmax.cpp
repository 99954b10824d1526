// The gradients of a softmax in which each embedding's own row meets negatives that all share.
// The two matrix products around it are the caller's.
#include "core/device.h"

namespace dgnn {
namespace {

INLINE float odds_of(float logit) { return exponential(smaller(larger(logit, -30.f), 30.f)); }

// `rows` is [own rows | negatives], and `products` is embeddings @ negatives.T. A logit is `gain`
// times a product. An example whose id is negative has no loss. Gives the gradient of `products`,
// and the other terms of those of `embeddings` and `rows`, weight decay included.
std::tuple<Tensor, Tensor, Tensor> sampled_softmax(Tensor products, Tensor embeddings, Tensor rows,
                                                   Tensor ids, double gain, double decay) {
  const Launch run("sampled_softmax", products);
  products = run.input(products, "products", {kAny, kAny}, ScalarType::Float);
  const int64_t count = products.size(0), negatives = products.size(1);
  embeddings = run.values(embeddings, "embeddings", {count, kAny});
  const int64_t width = embeddings.size(1);
  rows = run.values(rows, "rows", {count + negatives, width});
  ids = run.indices(ids, "ids", {count + negatives});

  Tensor for_products = run.empty({count, negatives}), for_embeddings = run.empty({count, width});
  Tensor for_own = run.empty({count, width});
  const float *const given = data<float>(products), *const queries = data<float>(embeddings);
  const float* const own_rows = data<float>(rows);
  const int64_t* const id = data<int64_t>(ids);
  float *const shares = data<float>(for_products), *const to_query = data<float>(for_embeddings);
  float* const to_own = data<float>(for_own);
  const float scale = gain, shrink = decay;
  run.rows<float>(count, 2 * (negatives + width), [=] KERNEL(int64_t row, Lanes lanes) {
    const float *const query = queries + row * width, *const own = own_rows + row * width;
    float* const odds = shares + row * negatives;
    lanes.each(negatives,
               [&](int64_t i) { odds[i] = odds_of(scale * given[row * negatives + i]); });
    const float total = lanes.sum<float>(negatives, [&](int64_t i) { return odds[i]; });
    const float product = lanes.sum<float>(width, [&](int64_t i) { return query[i] * own[i]; });
    const float real = id[row] >= 0, share = real * scale / (total + odds_of(scale * product));
    lanes.each(negatives, [&](int64_t i) { odds[i] *= share; });
    lanes.each(width, [&](int64_t i) {
      to_query[row * width + i] = real * shrink * scale * scale * query[i] - total * share * own[i];
      to_own[row * width + i] = real * shrink * own[i] - total * share * query[i];
    });
  });
  return {for_products, for_embeddings, for_own};
}

}  // namespace

DGNN_OP(sampled_softmax,
        "(Tensor products, Tensor embeddings, Tensor rows, Tensor ids, float gain, float decay) "
        "-> (Tensor, Tensor, Tensor)")

}  // namespace dgnn
