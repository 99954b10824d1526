// Checked views of the tensors that the pair-history ops take.
#pragma once

#include "core/call.h"
#include "state.h"

namespace dgnn::history {

template <typename Row>
constexpr int64_t kWords = sizeof(Row) / sizeof(int64_t);

template <typename Row>
Rows<Row> rows_of(const Call& call, const Tensor& tensor, const char* name) {
  call.state(tensor, name, {kAny, kWords<Row>}, ScalarType::Long);
  return {data<Row>(tensor), tensor.size(0)};
}

inline State state_of(const Call& call, const Tensor& header_words, const Tensor& nodes,
                      const Tensor& saved_nodes, const Tensor& pairs, const Tensor& saved_pairs) {
  call.state(header_words, "header", {kWords<Header>}, ScalarType::Long);
  Header& header = *data<Header>(header_words);
  State state{header,
              rows_of<Node>(call, nodes, "nodes"),
              rows_of<Node>(call, saved_nodes, "saved_nodes"),
              {rows_of<Pair>(call, pairs, "pairs"), header.pairs},
              {rows_of<Pair>(call, saved_pairs, "saved_pairs"), header.saved_pairs}};
  call.require(header.num_nodes <= state.nodes.capacity && header.pairs <= state.pairs.room() &&
                   header.saved_nodes <= state.saved_nodes.capacity &&
                   header.saved_pairs <= state.saved_pairs.room(),
               "the header does not belong to these rows");
  const auto usable = [](double scale) { return scale > 0 && scale < HUGE_VAL; };
  if (std::min({header.num_nodes, header.pairs, header.saved_nodes, header.saved_pairs}) < 0 ||
      header.max_pairs < 1 || !std::ranges::all_of(header.time_scales, usable) ||
      std::isnan(header.newest)) {
    damaged();
  }
  return state;
}

// Rows of a source, `width` destinations and a time, which is read as an offset from `origin`.
class Triples {
 public:
  Triples(const Call& call, const Header& header, const Tensor& src, const Tensor& dst,
          const Tensor& time, Shape dst_shape)
      : src_(call.indices(src, "src", {kAny})),
        dst_(call.indices(dst, "dst", dst_shape)),
        integer_(time.scalar_type() == ScalarType::Long),
        time_(call.input(time, "time", {kAny}, integer_ ? ScalarType::Long : ScalarType::Double)),
        sources_(data<int64_t>(src_)),
        destinations_(data<int64_t>(dst_)),
        times_(data<void>(time_)) {
    size = src_.size(0);
    width = dst_shape.size() == 2 ? dst_.size(1) : 1;
    call.require(dst_.size(0) == size && time_.size(0) == size,
                 "src, dst and time must have the same length, not ", size, ", ", dst_.size(0),
                 " and ", time_.size(0));
    check_nodes(call, "src", sources_, 1, header.num_nodes);
    check_nodes(call, "dst", destinations_, width, header.num_nodes);
    // The first integer time of a stream becomes its origin, which keeps nanoseconds apart.
    const bool first = integer_ && size && !header.changes;
    origin = first ? *static_cast<const int64_t*>(times_) : header.origin;
  }

  int32_t src(int64_t row) const { return static_cast<int32_t>(sources_[row]); }

  int32_t dst(int64_t row, int64_t column = 0) const {
    return static_cast<int32_t>(destinations_[row * width + column]);
  }

  double time(int64_t row) const {
    if (!integer_) return static_cast<const double*>(times_)[row] - static_cast<double>(origin);
    const int64_t time = static_cast<const int64_t*>(times_)[row];
    const uint64_t ahead = static_cast<uint64_t>(time) - static_cast<uint64_t>(origin);
    return time >= origin ? static_cast<double>(ahead) : -static_cast<double>(0 - ahead);
  }

  void check_times(const Call& call, const Header& header, bool sorted, bool finite) const {
    double earliest = header.changes ? header.newest : -HUGE_VAL;
    for (int64_t row = 0; row < size; ++row) {
      const double now = time(row);
      call.require(finite ? std::isfinite(now) : !std::isnan(now), "the time of row ", row,
                   " is not a finite number");
      call.require(now >= earliest, "the time of row ", row, " is before the newest time seen");
      if (sorted) earliest = now;
    }
  }

  int64_t size, width, origin;

 private:
  void check_nodes(const Call& call, const char* name, const int64_t* nodes, int64_t per_row,
                   int64_t num_nodes) const {
    for (int64_t at = 0; at < size * per_row; ++at) {
      if (nodes[at] >= 0 && nodes[at] < num_nodes) continue;
      call.require(false, "row ", at / per_row, " of ", name, " is node ", nodes[at],
                   ", out of range for ", num_nodes, " nodes");
    }
  }

  Tensor src_, dst_;
  bool integer_;
  Tensor time_;
  const int64_t *sources_, *destinations_;
  const void* times_;
};

}  // namespace dgnn::history
