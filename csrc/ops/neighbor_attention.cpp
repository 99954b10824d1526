// Attention over each row's incoming edges, as in TGN. An edge's key, which is also its value, is
// [its source's row of a table | cos(gap * frequencies + phases) | its features], and is never
// written out. The caller applies W_K to the query before, and W_V to the result after.
#include "ops/softmax.h"

namespace dgnn {
namespace {

// What the forward and backward passes both take.
template <typename T>
struct Edges {
  const T *query, *table, *features;
  const int64_t *src, *dst, *feature_rows;
  const double *gaps, *frequencies, *phases;
  int64_t count, heads, table_width, time_width, feature_width;
  T scale;

  INLINE int64_t width() const { return table_width + time_width + feature_width; }

  // A quarter turn on, the cosine is its own derivative.
  KERNEL auto waves(Group group, double turn) const {
    return [=, *this](int64_t member) {
      const double gap = gaps ? gaps[group.members[member]] : 0;
      return [=, rates = frequencies, starts = phases](int64_t column) {
        return cosine<T>(gap * rates[column] + starts[column] + turn);
      };
    };
  }

  KERNEL auto keys(Group group, Lanes lanes) const {
    const auto rows_of = [=](const T* values, const int64_t* rows, int64_t columns) {
      return [=](int64_t member) {
        const int64_t edge = group.members[member];
        const T* const row = values + (rows ? rows[edge] : edge) * columns;
        return [=](int64_t column) { return row[column]; };
      };
    };
    const auto nodes = rows_of(table, src, table_width);
    const auto extras = rows_of(features, feature_rows, feature_width);
    const auto times = waves(group, 0);
    const Joined<decltype(times), decltype(extras)> rest{times, extras, time_width};
    const Joined<decltype(nodes), decltype(rest)> whole{nodes, rest, table_width};
    const auto at = lanes.staged<T>(width(), group.size, whole);
    return Keys<T, decltype(at)>{at, group.size, width()};
  }
};

// The checked arguments.
struct Arguments {
  Tensor query, table, src, dst;
  std::optional<Tensor> gaps, frequencies, phases, features, feature_rows;
  double scale;

  void check(const Launch& run) {
    run.require(run.dtype() == run.sum_dtype(), "query must be float32 or float64");
    table = run.values(table, "table", {kAny, kAny});
    src = run.indices(src, "src", {kAny});
    const int64_t count = src.size(0);
    dst = run.indices(dst, "dst", {count});
    run.require(!gaps == !frequencies && !gaps == !phases,
                "gaps, frequencies and phases go together");
    if (gaps) {
      gaps = run.input(*gaps, "gaps", {count}, ScalarType::Double);
      frequencies = run.input(*frequencies, "frequencies", {kAny}, ScalarType::Double);
      phases = run.input(*phases, "phases", {time_width()}, ScalarType::Double);
    }
    features = run.values(features, "features", {feature_rows ? kAny : count, kAny});
    query = run.values(query, "query", {kAny, kAny, table.size(1) + time_width() + extra_width()});
    run.require(features || !feature_rows, "feature_rows needs features");
    if (feature_rows) {
      feature_rows = run.indices(*feature_rows, "feature_rows", {count});
      run.check_range(*feature_rows, features->size(0), "feature_rows");
    }
    run.check_range(src, table.size(0), "src");
    run.check_range(data<int64_t>(dst), count, query.size(0), "dst", kNoKey);
  }

  int64_t time_width() const { return frequencies ? frequencies->size(0) : 0; }
  int64_t extra_width() const { return features ? features->size(1) : 0; }

  Groups by_destination(const Launch& run) const {
    return run.group_by(data<int64_t>(dst), dst.size(0), query.size(0));
  }

  template <typename T>
  Edges<T> edges() const {
    return {data<T>(query),
            data<T>(table),
            data<T>(features),
            data<int64_t>(src),
            data<int64_t>(dst),
            data<int64_t>(feature_rows),
            data<double>(gaps),
            data<double>(frequencies),
            data<double>(phases),
            src.size(0),
            query.size(1),
            table.size(1),
            time_width(),
            extra_width(),
            T(scale)};
  }
};

Tensor zeros(const Launch& run, Shape shape, ScalarType dtype) {
  Tensor tensor = run.empty(shape, dtype);
  run.fill_bytes(tensor, 0);
  return tensor;
}

template <typename T>
void attend(const Launch& run, const Groups& groups, Edges<T> on, float dropout,
            const int64_t* seed, T* out, T* shares, T* weights) {
  const Buffer<T> buffer = run.buffer<T>(on.count);
  T* const scratch = buffer.data;
  run.groups<T>(groups, 4 * on.heads * on.width(), [=] KERNEL(Group group, Lanes lanes) {
    const auto keys = on.keys(group, lanes);
    T* const scores = scratch + group.start;
    for (int64_t head = 0; head < on.heads; ++head) {
      const int64_t at = (group.key * on.heads + head) * keys.width;
      keys.dot(on.query + at, on.scale, scores, lanes);
      lanes.sync();
      softmax(scores, group.size, lanes);
      lanes.few(group.size, [&](int64_t member) {
        const int64_t entry = group.members[member] * on.heads + head;
        const bool kept = !seed || uniform(*seed, entry) >= dropout;
        shares[entry] = scores[member];
        weights[entry] = scores[member] *= kept / (1 - T(dropout));
      });
      lanes.sync();
      keys.mix(scores, out + at, lanes);
      lanes.sync();
    }
  });
}

// The gradient of the keys, which is known once that of the scores is.
template <typename T>
struct KeyGradient {
  Edges<T> on;
  const T *grad, *weights, *for_scores;

  // One head's term for an edge, from some column on.
  KERNEL auto term(int64_t edge, int64_t head, int64_t first) const {
    const int64_t entry = edge * on.heads + head;
    const int64_t at = (on.dst[edge] * on.heads + head) * on.width() + first;
    return [weight = weights[entry], score = for_scores[entry], given = grad + at,
            asked = on.query + at](int64_t column) {
      return weight * given[column] + score * asked[column];
    };
  }
};

// The gradients of the query and the scores; and each row's share of those of the phases and the
// frequencies, if `for_time` is given.
template <typename T>
void attend_backward(const Launch& run, const Groups& groups, KeyGradient<T> of_keys,
                     const T* shares, T* for_query, T* for_scores, T* for_time) {
  const Edges<T> on = of_keys.on;
  const Buffer<T> buffer = run.buffer<T>(on.count);
  T* const scratch = buffer.data;
  run.groups<T>(groups, 4 * on.heads * on.width(), [=] KERNEL(Group group, Lanes lanes) {
    const auto keys = on.keys(group, lanes);
    T* const scores = scratch + group.start;
    for (int64_t head = 0; head < on.heads; ++head) {
      const int64_t at = (group.key * on.heads + head) * keys.width;
      const auto entry = [&](int64_t member) { return group.members[member] * on.heads + head; };
      const auto weighted = [&](int64_t i) { return of_keys.weights[entry(i)] * scores[i]; };
      keys.dot(of_keys.grad + at, on.scale, scores, lanes);
      lanes.sync();
      const T mean = lanes.tally<T>(group.size, weighted);
      lanes.few(group.size, [&](int64_t i) {
        for_scores[entry(i)] = scores[i] = weighted(i) - shares[entry(i)] * mean;
      });
      lanes.sync();
      keys.mix(scores, for_query + at, lanes);
      lanes.sync();
    }
  });
  if (!for_time) return;
  run.groups<T>(groups, 8 * on.time_width, [=] KERNEL(Group group, Lanes lanes) {
    const auto slopes = lanes.staged<T>(on.time_width, group.size, on.waves(group, M_PI / 2));
    T* const sums = for_time + 2 * group.key * on.time_width;
    for (int64_t member = 0; member < group.size; ++member) {
      const int64_t edge = group.members[member];
      const auto slope = slopes(member);
      const T gap = T(on.gaps[edge]);
      for (int64_t head = 0; head < on.heads; ++head) {
        const auto term = of_keys.term(edge, head, on.table_width);
        lanes.each(on.time_width, [&](int64_t column) {
          const T for_angle = slope(column) * term(column);
          sums[column] += for_angle, sums[on.time_width + column] += gap * for_angle;
        });
      }
    }
  });
}

template <typename T>
void differentiate_table(const Launch& run, KeyGradient<T> of_keys, int64_t rows, T* for_table) {
  const Edges<T> on = of_keys.on;
  const Buffer<int64_t> buffer = run.buffer<int64_t>(on.count);
  int64_t* const keys = buffer.data;
  run.items(on.count, [=]
            KERNEL(int64_t edge) { keys[edge] = on.dst[edge] == kNoKey ? kNoKey : on.src[edge]; });
  const double per_head = 1.0 / on.heads;  // A 64-bit division is slow on both devices.
  const int64_t cost = 2 * on.heads * on.table_width;
  run.groups<T>(run.group_by(keys, on.count, rows), cost, [=] KERNEL(Group group, Lanes lanes) {
    lanes.combine<T>(
        on.table_width, group.size * on.heads,
        [&](int64_t item) {
          const auto member = static_cast<int64_t>((item + 0.5) * per_head);
          return of_keys.term(group.members[member], item - member * on.heads, 0);
        },
        [&](int64_t column, T total) { for_table[group.key * on.table_width + column] = total; });
  });
}

template <typename T>
void differentiate_features(const Launch& run, KeyGradient<T> of_keys, T* for_features) {
  const Edges<T> on = of_keys.on;
  run.rows<T>(on.count, on.heads * on.feature_width, [=] KERNEL(int64_t edge, Lanes lanes) {
    T* const sums = for_features + edge * on.feature_width;
    for (int64_t head = 0; head < on.heads && on.dst[edge] != kNoKey; ++head) {
      const auto term = of_keys.term(edge, head, on.table_width + on.time_width);
      lanes.each(on.feature_width, [&](int64_t column) { sums[column] += term(column); });
    }
  });
}

// Gives the weighted sums, and each edge's weights before and after dropout.
std::tuple<Tensor, Tensor, Tensor> neighbor_attention(
    Tensor query, Tensor table, Tensor src, Tensor dst, std::optional<Tensor> gaps,
    std::optional<Tensor> frequencies, std::optional<Tensor> phases, std::optional<Tensor> features,
    std::optional<Tensor> feature_rows, double scale, double dropout, std::optional<Tensor> seed) {
  const Launch run("neighbor_attention", query);
  run.require(dropout >= 0 && dropout < 1, "dropout must be in [0, 1), not ", dropout);
  run.require(dropout == 0 || seed.has_value(), "dropout needs a seed");
  if (seed) seed = run.input(*seed, "seed", {}, ScalarType::Long);
  Arguments given{query, table, src, dst, gaps, frequencies, phases, features, feature_rows, scale};
  given.check(run);

  const int64_t heads = query.size(1), count = src.size(0);
  Tensor out = zeros(run, {query.size(0), heads, query.size(2)}, run.dtype());
  Tensor shares = zeros(run, {count, heads}, run.dtype());
  Tensor weights = zeros(run, {count, heads}, run.dtype());
  const Groups groups = given.by_destination(run);
  run.dispatch([&](auto type) {
    using T = Sum<decltype(type)>;
    attend(run, groups, given.edges<T>(), float(dropout), data<int64_t>(seed), data<T>(out),
           data<T>(shares), data<T>(weights));
  });
  return {out, shares, weights};
}

// The gradients of the query and the table; each row's [phases, frequencies]; and each edge's
// features. The last two have no rows unless they are asked for.
std::tuple<Tensor, Tensor, Tensor, Tensor> neighbor_attention_backward(
    Tensor grad, Tensor query, Tensor table, Tensor src, Tensor dst, std::optional<Tensor> gaps,
    std::optional<Tensor> frequencies, std::optional<Tensor> phases, std::optional<Tensor> features,
    std::optional<Tensor> feature_rows, Tensor shares, Tensor weights, double scale, bool with_time,
    bool with_features) {
  const Launch run("neighbor_attention_backward", query);
  Arguments given{query, table, src, dst, gaps, frequencies, phases, features, feature_rows, scale};
  given.check(run);
  const int64_t rows = query.size(0), heads = query.size(1), count = src.size(0);
  grad = run.values(grad, "grad", {rows, heads, query.size(2)});
  shares = run.values(shares, "shares", {count, heads});
  weights = run.values(weights, "weights", {count, heads});

  Tensor for_query = zeros(run, {rows, heads, query.size(2)}, run.dtype());
  Tensor for_table = zeros(run, {table.size(0), table.size(1)}, run.dtype());
  Tensor for_time = zeros(run, {with_time ? rows : 0, 2, given.time_width()}, run.dtype());
  Tensor for_features = zeros(run, {with_features ? count : 0, given.extra_width()}, run.dtype());
  const Groups groups = given.by_destination(run);
  run.dispatch([&](auto type) {
    using T = Sum<decltype(type)>;
    const Buffer<T> for_scores = run.buffer<T>(count * heads);
    const KeyGradient<T> of_keys{given.edges<T>(), data<T>(grad), data<T>(weights),
                                 for_scores.data};
    attend_backward(run, groups, of_keys, data<T>(shares), data<T>(for_query), for_scores.data,
                    for_time.numel() ? data<T>(for_time) : nullptr);
    differentiate_table(run, of_keys, table.size(0), data<T>(for_table));
    if (with_features) differentiate_features(run, of_keys, data<T>(for_features));
  });
  return {for_query, for_table, for_time, for_features};
}

}  // namespace

#define EDGES                                                                               \
  "Tensor query, Tensor table, Tensor src, Tensor dst, Tensor? gaps, Tensor? frequencies, " \
  "Tensor? phases, Tensor? features, Tensor? feature_rows, "

DGNN_OP(neighbor_attention,
        "(" EDGES "float scale, float dropout, Tensor? seed) -> (Tensor, Tensor, Tensor)")
DGNN_OP(neighbor_attention_backward, "(Tensor grad, " EDGES
                                     "Tensor shares, Tensor weights, float scale, bool with_time, "
                                     "bool with_features) -> (Tensor, Tensor, Tensor, Tensor)")

}  // namespace dgnn
