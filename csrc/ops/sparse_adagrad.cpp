// Adagrad with one accumulator a row, on the rows that a batch names. The gradient of row ids[i, k]
// is weights[i, k] * grads[i], so a ring's gradient is never written out entry by entry.
#include "core/device.h"

namespace dgnn {
namespace {

struct Step {
  double rate, epsilon, noise;
  uint64_t seed;
};

template <typename T>
void update(const Launch& run, const Groups& groups, int64_t slots, int64_t width, const T* grads,
            const T* weights, Step step, T* table, T* squares) {
  const Buffer<T> buffer = run.buffer<T>(groups.capacity * width);
  T* const sums = buffer.data;
  const GroupTable all = groups.table;
  const double per_slot = 1.0 / slots;  // A 64-bit division is slow on both devices.
  run.groups<T>(groups, width, [=] KERNEL(Group group, Lanes lanes) {
    const int64_t later = all.key_after(group.index, 12);
    lanes.prefetch(table + later * width, width * sizeof(T));
    lanes.prefetch(squares + later, 1);
    T *const sum = sums + group.index * width, *const row = table + group.key * width;
    lanes.combine<T>(
        width, group.size,
        [&](int64_t member) {
          const int64_t item = group.members[member];
          const T* const grad = grads + static_cast<int64_t>((item + 0.5) * per_slot) * width;
          return [=, weight = weights ? weights[item] : T(1)](int64_t column) {
            return weight * grad[column];
          };
        },
        [&](int64_t column, T total) { sum[column] = total; });
    const T before = squares[group.key];
    lanes.sync();
    const T square = lanes.sum<T>(width, [&](int64_t i) { return sum[i] * sum[i]; }) / width;
    const T after = (before > 0 ? before : T(step.epsilon)) + square;
    if (!(before > 0) && step.noise > 0) {
      lanes.few(width, [&](int64_t column) {
        row[column] += T(step.noise) * (2 * uniform(step.seed, group.key * width + column) - 1);
      });
    }
    const T size = T(step.rate) / std::sqrt(after);
    lanes.each(width, [&](int64_t column) { row[column] -= size * sum[column]; });
    if (lanes.first()) squares[group.key] = after;
  });
}

void sparse_adagrad(Tensor table, Tensor squares, Tensor ids, Tensor grads,
                    std::optional<Tensor> weights, double rate, double epsilon, double noise,
                    int64_t seed) {
  const Launch run("sparse_adagrad", table);
  run.require(run.dtype() == run.sum_dtype(), "table must be float32 or float64");
  run.require(epsilon > 0, "epsilon must be above 0");
  run.state(table, "table", {kAny, kAny}, run.dtype());
  const int64_t nodes = table.size(0), width = table.size(1);
  run.require(width > 0, "table needs at least one column");
  run.state(squares, "squares", {nodes}, run.dtype());
  ids = run.indices(ids, "ids", {kAny, kAny});
  grads = run.values(grads, "grads", {ids.size(0), width});
  weights = run.values(weights, "weights", {ids.size(0), ids.size(1)});
  run.check_range(data<int64_t>(ids), ids.numel(), nodes, "ids", kNoKey);

  const Groups groups = run.group_by(data<int64_t>(ids), ids.numel(), nodes);
  run.dispatch([&](auto type) {
    using T = Sum<decltype(type)>;
    update(run, groups, ids.size(1), width, data<T>(grads), data<T>(weights),
           {rate, epsilon, noise, uint64_t(seed)}, data<T>(table), data<T>(squares));
  });
}

}  // namespace

DGNN_OP(sparse_adagrad,
        "(Tensor(a!) table, Tensor(b!) squares, Tensor ids, Tensor grads, Tensor? weights, "
        "float rate, float epsilon, float noise, int seed) -> ()")

}  // namespace dgnn
