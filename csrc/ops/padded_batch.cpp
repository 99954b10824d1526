// Cuts a training batch of fixed size out of a chunk of events, at a place that the device knows.
#include "core/device.h"

namespace dgnn {
namespace {

template <typename T>
struct Events {
  int64_t *src, *candidates;
  double* time;
  T *features, *offsets;

  Events(const Tensor& sources, const Tensor& pairs, const Tensor& times, const Tensor& values,
         const Tensor& logits)
      : src(data<int64_t>(sources)),
        candidates(data<int64_t>(pairs)),
        time(data<double>(times)),
        features(data<T>(values)),
        offsets(data<T>(logits)) {}
};

struct Spans {
  const int64_t *start_and_size, *cursor;
  int64_t count, blank;

  // How many events the span at the cursor has; none if it does not lie in the chunk.
  INLINE int64_t size() const {
    if (*cursor < 0 || *cursor >= count) return 0;
    const int64_t size = start_and_size[2 * *cursor + 1];
    return start() >= 0 && size <= blank - start() ? size : 0;
  }
  INLINE int64_t start() const { return start_and_size[2 * *cursor]; }
};

template <typename T>
void cut(const Launch& run, Spans spans, Events<T> chunk, int64_t capacity, int64_t width,
         Events<T> batch, int64_t* dst, T* weights, int64_t* rows) {
  run.rows<T>(capacity, width, [=] KERNEL(int64_t place, Lanes lanes) {
    const int64_t size = spans.size(), row = place < size ? spans.start() + place : spans.blank;
    lanes.each(width, [&](int64_t column) {
      batch.features[place * width + column] = chunk.features[row * width + column];
    });
    lanes.few(2, [&](int64_t side) {
      batch.candidates[2 * place + side] = chunk.candidates[2 * row + side];
      batch.offsets[2 * place + side] = chunk.offsets[2 * row + side];
    });
    if (lanes.first()) {
      batch.src[place] = chunk.src[row], dst[place] = chunk.candidates[2 * row];
      batch.time[place] = chunk.time[row], rows[place] = row;
      weights[place] = place < size ? T(0.5) / size : 0;
    }
  });
}

// The chunk's last row is the padding.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> padded_batch(
    Tensor src, Tensor candidates, Tensor time, Tensor features, Tensor offsets, Tensor spans,
    Tensor cursor, int64_t capacity) {
  const Launch run("padded_batch", features);
  run.require(run.dtype() == run.sum_dtype(), "features must be float32 or float64");
  features = run.values(features, "features", {kAny, kAny});
  const int64_t events = features.size(0), width = features.size(1);
  run.require(events > 0 && capacity >= 0, "needs a row of padding, and a capacity of 0 or more");
  src = run.indices(src, "src", {events});
  candidates = run.indices(candidates, "candidates", {events, 2});
  time = run.input(time, "time", {events}, ScalarType::Double);
  offsets = run.values(offsets, "offsets", {events, 2});
  spans = run.indices(spans, "spans", {kAny, 2});
  cursor = run.indices(cursor, "cursor", {});

  const auto ids = [&](Shape shape) { return run.empty(shape, ScalarType::Long); };
  Tensor own_src = ids({capacity}), own_candidates = ids({capacity, 2});
  Tensor own_time = run.empty({capacity}, ScalarType::Double);
  Tensor own_features = run.empty({capacity, width}), own_offsets = run.empty({capacity, 2});
  Tensor dst = ids({capacity}), weights = run.empty({capacity, 1}), rows = ids({capacity});
  run.dispatch([&](auto type) {
    using T = Sum<decltype(type)>;
    cut<T>(run, {data<int64_t>(spans), data<int64_t>(cursor), spans.size(0), events - 1},
           {src, candidates, time, features, offsets}, capacity, width,
           {own_src, own_candidates, own_time, own_features, own_offsets}, data<int64_t>(dst),
           data<T>(weights), data<int64_t>(rows));
  });
  return {own_src, own_candidates, own_time, own_features, own_offsets, dst, weights, rows};
}

}  // namespace

DGNN_OP(padded_batch,
        "(Tensor src, Tensor candidates, Tensor time, Tensor features, Tensor offsets, "
        "Tensor spans, Tensor cursor, int capacity) "
        "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)")

}  // namespace dgnn
