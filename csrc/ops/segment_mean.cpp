#include "core/device.h"

namespace dgnn {
namespace {

template <typename T>
void average(const Launch& run, const Groups& groups, const T* values, int64_t width, T* means,
             int64_t* counts) {
  run.groups<T>(groups, width, [=] KERNEL(Group group, Lanes lanes) {
    T* const mean = means + group.key * width;
    const Sum<T> share = Sum<T>(1) / group.size;
    lanes.combine<Sum<T>>(
        width, group.size,
        [&](int64_t member) {
          const T* row = values + group.members[member] * width;
          return [=](int64_t column) { return Sum<T>(row[column]); };
        },
        [&](int64_t column, Sum<T> total) { mean[column] = T(total * share); });
    if (lanes.first()) counts[group.key] = group.size;
  });
}

template <typename T>
void clear_empty(const Launch& run, int64_t segments, const int64_t* counts, int64_t width,
                 T* means) {
  run.rows<T>(segments, width / 2, [=] KERNEL(int64_t segment, Lanes lanes) {
    if (counts[segment] > 0) return;
    lanes.each(width, [&](int64_t column) { means[segment * width + column] = T(0); });
  });
}

template <typename T>
void spread(const Launch& run, int64_t rows, const int64_t* index, const int64_t* counts,
            const T* grad, int64_t width, T* shares) {
  run.rows<T>(rows, width, [=] KERNEL(int64_t row, Lanes lanes) {
    const T* const whole = grad + index[row] * width;
    const Sum<T> share = Sum<T>(1) / counts[index[row]];
    lanes.each(width, [&](int64_t column) {
      shares[row * width + column] = T(Sum<T>(whole[column]) * share);
    });
  });
}

std::tuple<Tensor, Tensor> segment_mean(Tensor values, Tensor index, int64_t segments) {
  const Launch run("segment_mean", values);
  values = run.values(values, "values", {kAny, kAny});
  const int64_t rows = values.size(0), width = values.size(1);
  index = run.indices(index, "index", {rows});
  run.require(segments >= 0, "num_segments must not be negative");
  run.check_range(index, segments, "index");

  Tensor means = run.empty({segments, width}), counts = run.empty({segments}, ScalarType::Long);
  run.fill_bytes(counts, 0);
  const Groups groups = run.group_by(data<int64_t>(index), rows, segments);
  run.dispatch([&](auto type) {
    using T = decltype(type);
    average(run, groups, data<T>(values), width, data<T>(means), data<int64_t>(counts));
    clear_empty(run, segments, data<int64_t>(counts), width, data<T>(means));
  });
  return {means, counts};
}

Tensor segment_mean_backward(Tensor grad, Tensor index, Tensor counts) {
  const Launch run("segment_mean_backward", grad);
  grad = run.values(grad, "grad", {kAny, kAny});
  index = run.indices(index, "index", {kAny});
  counts = run.indices(counts, "counts", {grad.size(0)});
  run.check_range(index, grad.size(0), "index");

  Tensor shares = run.empty({index.size(0), grad.size(1)});
  run.dispatch([&](auto type) {
    using T = decltype(type);
    spread(run, index.size(0), data<int64_t>(index), data<int64_t>(counts), data<T>(grad),
           grad.size(1), data<T>(shares));
  });
  return shares;
}

}  // namespace

DGNN_OP(segment_mean, "(Tensor values, Tensor index, SymInt num_segments) -> (Tensor, Tensor)")
DGNN_OP(segment_mean_backward, "(Tensor grad, Tensor index, Tensor counts) -> Tensor")

}  // namespace dgnn
