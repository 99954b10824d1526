// A node's kept message is [own memory | mean other memory | mean time encoding | mean features].
// Its own memory is the same in each of its raw messages, and doubles as the LSTM's hidden state.
#include "core/device.h"

namespace dgnn {
namespace {

// Checked memory state.
struct Memory {
  int64_t nodes, message_width, width;
  void* messages;
  void* cells;
  bool* active;

  Memory(const Call& call, const Tensor& message, const Tensor& cell, const Tensor& active_state) {
    call.state(message, "message", {kAny, kAny}, call.dtype());
    nodes = message.size(0), message_width = message.size(1);
    call.state(cell, "cell", {nodes, kAny}, call.dtype());
    width = cell.size(1);
    call.state(active_state, "active", {nodes}, ScalarType::Bool);
    messages = message.data_ptr(), cells = cell.data_ptr(), active = data<bool>(active_state);
  }

  template <typename T>
  INLINE T* message(int64_t node) const {
    return static_cast<T*>(messages) + node * message_width;
  }

  template <typename T>
  INLINE T* cell(int64_t node) const {
    return static_cast<T*>(cells) + node * width;
  }
};

template <typename T>
KERNEL void copy(const T* from, T* to, int64_t width, Lanes lanes) {
  lanes.each(width, [&](int64_t column) { to[column] = from[column]; });
}

template <typename T>
void gather(const Launch& run, Memory memory, int64_t rows, const int64_t* nodes, Memory out) {
  run.rows<T>(rows, memory.message_width + memory.width, [=] KERNEL(int64_t row, Lanes lanes) {
    const int64_t node = nodes[row], later = nodes[smaller(row + 2, rows - 1)];
    lanes.prefetch(memory.message<T>(later), memory.message_width * sizeof(T));
    lanes.prefetch(memory.cell<T>(later), memory.width * sizeof(T));
    copy(memory.message<T>(node), out.message<T>(row), memory.message_width, lanes);
    copy(memory.cell<T>(node), out.cell<T>(row), memory.width, lanes);
    if (lanes.first()) out.active[row] = memory.active[node];
  });
}

// A batch of events, whose ends are rows of `hidden` and `cell`.
template <typename T>
struct Batch {
  Ends rows;
  const T *hidden, *cell, *features;
  const Time* times;
  const double* frequencies;
  int64_t feature_width, time_width;
};

template <typename T>
void commit(const Launch& run, const Groups& groups, Memory memory, Time* last_times, Clock clock,
            Batch<T> batch) {
  run.groups<T>(groups, 2 * memory.message_width, [=] KERNEL(Group group, Lanes lanes) {
    const int64_t node = group.key, width = memory.width, own = batch.rows.own(group.members[0]);
    const bool seen = memory.active[node];
    const Time last = last_times[node];
    const Sum<T> share = Sum<T>(1) / group.size;
    const auto average = [&](T* mean, int64_t columns, int64_t members, const auto& raw) {
      lanes.combine<Sum<T>>(
          columns, members, [&](int64_t member) { return raw(group.members[member]); },
          [&](int64_t column, Sum<T> total) { mean[column] = T(total * share); });
    };
    const auto row_at = [](const T* row) {
      return [=](int64_t column) { return Sum<T>(row[column]); };
    };

    T* const message = memory.message<T>(node);
    copy(batch.hidden + own * width, message, width, lanes);
    copy(batch.cell + own * width, memory.cell<T>(node), width, lanes);
    average(message + width, width, group.size,
            [&](int64_t item) { return row_at(batch.hidden + batch.rows.other(item) * width); });
    // A node's first event has no gap before it, and is encoded as zeros.
    average(message + 2 * width, batch.time_width, seen ? group.size : 0, [&](int64_t item) {
      const double gap = clock.elapsed(last, batch.times[item / 2]);
      const double* const frequencies = batch.frequencies;
      return [=](int64_t column) { return cosine<Sum<T>>(gap * frequencies[column]); };
    });
    average(message + 2 * width + batch.time_width, batch.feature_width, group.size,
            [&](int64_t item) { return row_at(batch.features + item / 2 * batch.feature_width); });

    int64_t newest = INT64_MIN;
    lanes.few(group.size, [&](int64_t member) {
      newest = larger(newest, clock.order(batch.times[group.members[member] / 2]));
    });
    newest = lanes.max(newest);
    lanes.sync();
    if (lanes.first()) {
      last_times[node] = clock.order(newest);
      memory.active[node] = true;
    }
  });
}

std::tuple<Tensor, Tensor, Tensor> memory_read(Tensor message, Tensor cell, Tensor active,
                                               Tensor nodes) {
  const Launch run("memory_read", message);
  const Memory memory(run, message, cell, active);
  nodes = run.indices(nodes, "nodes", {kAny});
  run.check_range(nodes, memory.nodes, "nodes");

  const int64_t rows = nodes.size(0);
  Tensor messages = run.empty({rows, memory.message_width}),
         cells = run.empty({rows, memory.width});
  Tensor actives = run.empty({rows}, ScalarType::Bool);
  const Memory out(run, messages, cells, actives);
  run.dispatch(
      [&](auto type) { gather<decltype(type)>(run, memory, rows, data<int64_t>(nodes), out); });
  return {messages, cells, actives};
}

Groups group_rows(const Launch& run, Ends rows, int64_t events, const int64_t* ids, int64_t nodes,
                  bool both_ends, Share share) {
  const Buffer<int64_t> buffer = run.buffer<int64_t>(2 * events);
  int64_t* const keys = buffer.data;
  run.items(2 * events, [=] KERNEL(int64_t item) {
    keys[item] = both_ends || item % 2 == 0 ? share.keep(ids[rows.own(item)]) : kNoKey;
  });
  return run.group_by(keys, 2 * events, nodes);
}

// `src` and `dst`, if given, are nodes[src_rows] and nodes[dst_rows], which other ops group too.
void memory_write(Tensor message, Tensor cell, Tensor active, Tensor last_time, Tensor nodes,
                  Tensor new_hidden, Tensor new_cell, Tensor src_rows, Tensor dst_rows, Tensor t,
                  std::optional<Tensor> features, Tensor frequencies, bool both_ends, int64_t part,
                  int64_t parts, std::optional<Tensor> src, std::optional<Tensor> dst) {
  const Launch run("memory_write", message);
  const Memory memory(run, message, cell, active);
  const Clock clock = run.clock(last_time, "last_time", {memory.nodes});
  nodes = run.indices(nodes, "nodes", {kAny});
  const int64_t rows = nodes.size(0);
  new_hidden = run.values(new_hidden, "new_hidden", {rows, memory.width});
  new_cell = run.values(new_cell, "new_cell", {rows, memory.width});
  src_rows = run.indices(src_rows, "src_rows", {kAny});
  const int64_t events = src_rows.size(0);
  dst_rows = run.indices(dst_rows, "dst_rows", {events});
  t = run.input(t, "t", {events}, last_time.scalar_type());
  frequencies = run.input(frequencies, "frequencies", {kAny}, ScalarType::Double);
  const int64_t time_width = frequencies.size(0);
  const int64_t feature_width = memory.message_width - 2 * memory.width - time_width;
  run.require(feature_width >= 0, "message is too narrow for two memories and the time encoding");
  run.require(features || feature_width == 0, "each event needs ", feature_width, " features");
  features = run.values(features, "features", {events, feature_width});
  run.check_range(nodes, memory.nodes, "nodes");
  run.check_range(src_rows, rows, "src_rows");
  run.check_range(dst_rows, rows, "dst_rows");
  run.check_finite(t, "t");

  const Share share = Share::checked(run, part, parts);
  const Ends ends{data<int64_t>(src_rows), data<int64_t>(dst_rows)};
  const Groups groups =
      both_ends && src && dst
          ? group_ends(run, run.indices(*src, "src", {events}), run.indices(*dst, "dst", {events}),
                       memory.nodes, share)
          : group_rows(run, ends, events, data<int64_t>(nodes), memory.nodes, both_ends, share);
  run.dispatch([&](auto type) {
    using T = decltype(type);
    commit<T>(run, groups, memory, data<Time>(last_time), clock,
              {ends, data<T>(new_hidden), data<T>(new_cell), data<T>(features), data<Time>(t),
               data<double>(frequencies), feature_width, time_width});
  });
}

}  // namespace

DGNN_OP(memory_read,
        "(Tensor message, Tensor cell, Tensor active, Tensor nodes) -> (Tensor, Tensor, Tensor)")
DGNN_OP(memory_write,
        "(Tensor(a!) message, Tensor(b!) cell, Tensor(c!) active, Tensor(d!) last_time, "
        "Tensor nodes, Tensor new_hidden, Tensor new_cell, Tensor src_rows, Tensor dst_rows, "
        "Tensor t, Tensor? features, Tensor frequencies, bool both_ends, int part, int parts, "
        "Tensor? src=None, Tensor? dst=None) -> ()")

}  // namespace dgnn
