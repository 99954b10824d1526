// Schemas, checks and loops of the pair-history ops. Every check comes before the first write.
#include <optional>
#include <tuple>

#include "columns.h"
#include "features.h"
#include "writer.h"

namespace dgnn::history {
namespace {

constexpr int64_t kCandidatesPerThread = 400;
constexpr int64_t kEventsAhead = 4;

// The outputs for a call's queries, filled a run of rows at a time.
class Answers {
 public:
  Answers(const Call& call, const Triples& queries, bool recency_only, int64_t partners)
      : queries_(queries), recency_only_(recency_only), partners_(partners) {
    call.require(partners >= 0 && partners <= kPartners, "partners must be from 0 to ", kPartners,
                 ", not ", partners);
    features_ = call.empty({queries.size, queries.width, dim()}, ScalarType::Float);
    latest_ = call.empty({queries.size, partners});
    features_out_ = data<float>(features_);
    latest_out_ = data<int64_t>(latest_);
  }

  void fill(const State& state, int64_t first_row, int64_t end_row) const {
    for (int64_t row = first_row; partners_ && row < end_row; ++row) fill_partners(state, row);
    const int64_t begin = first_row * queries_.width, end = end_row * queries_.width;
    const auto work = [&](int64_t from, int64_t to) { fill_features(state, from, to); };
    if (end - begin >= 2 * kCandidatesPerThread && !recency_only_) {
      torch::stable::parallel_for(begin, end, kCandidatesPerThread, work);
    } else if (begin < end) {
      work(begin, end);
    }
  }

  std::tuple<Tensor, Tensor> result() const { return {features_, latest_}; }

 private:
  int64_t dim() const { return recency_only_ ? 1 : kFeatures; }

  void fill_partners(const State& state, int64_t row) const {
    int64_t* out = latest_out_ + row * partners_;
    std::fill_n(out, partners_, -1);
    const View view = View::before(state, queries_.time(row));
    view.each(view.node(queries_.src(row)).partners, static_cast<int>(partners_),
              [&](int rank, const Contact& partner) { out[rank] = partner.node; });
  }

  void fill_features(const State& state, int64_t begin, int64_t end) const {
    static thread_local Source scratch;
    Source& source = scratch;
    const int64_t width = queries_.width, first_row = begin / width;
    for (int64_t row = first_row; row * width < end; ++row) {
      const int32_t src = queries_.src(row);
      const double time = queries_.time(row);
      const View view = View::before(state, time);
      const bool loaded =
          row > first_row && src == queries_.src(row - 1) && time == queries_.time(row - 1);
      if (!recency_only_ && !loaded) source.load(view, src, time);
      for (int64_t at = std::max(begin, row * width); at < std::min(end, (row + 1) * width); ++at) {
        const int32_t dst = queries_.dst(row, at - row * width);
        if (const int64_t next = at + kEventsAhead; next < queries_.size * width) {
          const int32_t later_src = queries_.src(next / width);
          const int32_t later_dst = queries_.dst(next / width, next % width);
          view.prefetch(later_dst, recency_only_ ? 0 : kNodePartners);
          if (later_src != src) view.prefetch(later_src, recency_only_ ? 0 : kNodePartners);
          state.pairs.prefetch(state.key(later_src, later_dst));
        }
        float* out = features_out_ + at * dim();
        if (recency_only_) {
          const double since = static_cast<double>(view.events_since(view.pair(src, dst)));
          *out = since ? static_cast<float>(since / static_cast<double>(view.events())) : HUGE_VALF;
        } else {
          source.write(view, dst, out);
        }
      }
    }
  }

  const Triples& queries_;
  bool recency_only_;
  int64_t partners_;
  Tensor features_, latest_;
  float* features_out_;
  int64_t* latest_out_;
};

Triples checked_changes(const Call& call, const State& state, const Tensor& src, const Tensor& dst,
                        const Tensor& time) {
  Triples changes(call, state.header, src, dst, time, {kAny});
  changes.check_times(call, state.header, /*sorted=*/true, /*finite=*/true);
  return changes;
}

Writer writer_for(const Call& call, State& state, const Triples& changes) {
  if (!changes.size) return Writer(state, 0);
  Header& header = state.header;
  const double final_time = changes.time(changes.size - 1);
  int64_t tied = 1;
  while (tied < changes.size && changes.time(changes.size - 1 - tied) == final_time) ++tied;
  const int64_t saved = kSavedRowsPerChange * tied;
  call.require(
      std::min(header.pairs + changes.size, header.max_pairs) <= state.pairs.room() &&
          header.saved_pairs + saved <= state.saved_pairs.room() &&
          std::min(header.saved_nodes + saved, header.num_nodes) <= state.saved_nodes.capacity,
      "no room for ", changes.size,
      " more events; compiled code cannot grow the state, so call reserve(events) before it");
  header.origin = changes.origin;
  return Writer(state, final_time);
}

void add_event(Writer& writer, const Triples& events, int64_t row) {
  if (const int64_t ahead = row + kEventsAhead; ahead < events.size) {
    writer.prefetch(events.src(ahead), events.dst(ahead));
    const int64_t nearer = row + kEventsAhead / 2;
    writer.prefetch_linked(events.src(nearer), events.dst(nearer));
  }
  writer.add_event(events.src(row), events.dst(row), events.time(row));
}

void check(Tensor header, Tensor nodes, Tensor saved_nodes, Tensor pairs, Tensor saved_pairs,
           Tensor src, Tensor dst, Tensor time) {
  const Call call("pair_history_check", header);
  checked_changes(call, state_of(call, header, nodes, saved_nodes, pairs, saved_pairs), src, dst,
                  time);
}

void update(Tensor header, Tensor nodes, Tensor saved_nodes, Tensor pairs, Tensor saved_pairs,
            Tensor src, Tensor dst, Tensor time) {
  const Call call("pair_history_update", header);
  State state = state_of(call, header, nodes, saved_nodes, pairs, saved_pairs);
  const Triples events = checked_changes(call, state, src, dst, time);
  Writer writer = writer_for(call, state, events);
  for (int64_t row = 0; row < events.size; ++row) add_event(writer, events, row);
}

void remove(Tensor header, Tensor nodes, Tensor saved_nodes, Tensor pairs, Tensor saved_pairs,
            Tensor src, std::optional<Tensor> dst, Tensor time) {
  const Call call("pair_history_delete", header);
  State state = state_of(call, header, nodes, saved_nodes, pairs, saved_pairs);
  const Triples edits = checked_changes(call, state, src, dst.value_or(src), time);
  Writer writer = writer_for(call, state, edits);
  for (int64_t row = 0; row < edits.size; ++row) {
    if (dst) {
      writer.delete_edge(edits.src(row), edits.dst(row), edits.time(row));
    } else {
      writer.delete_node(edits.src(row), edits.time(row));
    }
  }
}

std::tuple<Tensor, Tensor> query(Tensor header, Tensor nodes, Tensor saved_nodes, Tensor pairs,
                                 Tensor saved_pairs, Tensor src, Tensor dst, Tensor time,
                                 bool recency_only, int64_t partners) {
  const Call call("pair_history_query", header);
  const State state = state_of(call, header, nodes, saved_nodes, pairs, saved_pairs);
  const Triples queries(call, state.header, src, dst, time, {kAny, kAny});
  queries.check_times(call, state.header, /*sorted=*/false, /*finite=*/queries.width > 0);
  const Answers answers(call, queries, recency_only, partners);
  answers.fill(state, 0, queries.size);
  return answers.result();
}

std::tuple<Tensor, Tensor> advance(Tensor header, Tensor nodes, Tensor saved_nodes, Tensor pairs,
                                   Tensor saved_pairs, Tensor src, Tensor dst, Tensor time,
                                   Tensor query_src, Tensor query_dst, Tensor query_time,
                                   bool recency_only, int64_t partners) {
  const Call call("pair_history_advance", header);
  State state = state_of(call, header, nodes, saved_nodes, pairs, saved_pairs);
  const Triples events = checked_changes(call, state, src, dst, time);
  Triples queries(call, state.header, query_src, query_dst, query_time, {kAny, kAny});
  queries.origin = events.origin;
  queries.check_times(call, state.header, /*sorted=*/true, /*finite=*/true);
  const Answers answers(call, queries, recency_only, partners);
  Writer writer = writer_for(call, state, events);

  int64_t answered = 0;
  for (int64_t row = 0; row < events.size; ++row) {
    int64_t due = answered;
    while (due < queries.size && queries.time(due) <= events.time(row)) ++due;
    answers.fill(state, answered, due);
    answered = due;
    add_event(writer, events, row);
  }
  answers.fill(state, answered, queries.size);
  return answers.result();
}

void rehash(Tensor pairs, int64_t size) {
  const Call call("pair_history_rehash", pairs);
  PairTable table(rows_of<Pair>(call, pairs, "pairs"), size);
  call.require(size >= 0 && size <= table.room(), size, " pairs do not fit");
  table.rehash();
}

}  // namespace

#define READ_STATE \
  "Tensor header, Tensor nodes, Tensor saved_nodes, Tensor pairs, Tensor saved_pairs, "
#define WRITTEN_STATE                                                               \
  "Tensor(a!) header, Tensor(b!) nodes, Tensor(c!) saved_nodes, Tensor(d!) pairs, " \
  "Tensor(e!) saved_pairs, "

STABLE_TORCH_LIBRARY_FRAGMENT(dgnn_fast, m) {
  m.def("pair_history_check(" READ_STATE "Tensor src, Tensor dst, Tensor time) -> ()");
  m.def("pair_history_update(" WRITTEN_STATE "Tensor src, Tensor dst, Tensor time) -> ()");
  m.def("pair_history_delete(" WRITTEN_STATE "Tensor src, Tensor? dst, Tensor time) -> ()");
  m.def(
      "pair_history_query(" READ_STATE
      "Tensor src, Tensor dst, Tensor time, bool recency_only, int partners) -> (Tensor, Tensor)");
  m.def("pair_history_advance(" WRITTEN_STATE
        "Tensor src, Tensor dst, Tensor time, Tensor query_src, Tensor query_dst, "
        "Tensor query_time, bool recency_only, int partners) -> (Tensor, Tensor)");
  m.def("pair_history_rehash(Tensor(a!) pairs, int size) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(dgnn_fast, CPU, m) {
  m.impl("pair_history_check", TORCH_BOX(&check));
  m.impl("pair_history_update", TORCH_BOX(&update));
  m.impl("pair_history_delete", TORCH_BOX(&remove));
  m.impl("pair_history_query", TORCH_BOX(&query));
  m.impl("pair_history_advance", TORCH_BOX(&advance));
  m.impl("pair_history_rehash", TORCH_BOX(&rehash));
}

}  // namespace dgnn::history
