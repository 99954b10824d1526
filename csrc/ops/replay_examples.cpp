// The examples of one step of online learning: a batch's events, and older ones from a circular
// store. Every count stays on the device, so that a CUDA graph can replay the step.
#include "core/device.h"

namespace dgnn {
namespace {

// For each example: its source's ring and side inputs, and its destination.
template <typename Id, typename Code>
struct Examples {
  Id* ids;
  Code* codes;
  float* inputs;
  int64_t* dst;
  int64_t slots, input_width;

  template <typename From>
  KERNEL void copy(int64_t row, const From& from, int64_t from_row, Lanes lanes) const {
    lanes.each(slots, [&](int64_t i) { ids[row * slots + i] = from.ids[from_row * slots + i]; });
    lanes.each(slots,
               [&](int64_t i) { codes[row * slots + i] = from.codes[from_row * slots + i]; });
    lanes.each(input_width, [&](int64_t i) {
      inputs[row * input_width + i] = from.inputs[from_row * input_width + i];
    });
    if (lanes.first()) dst[row] = from.dst[from_row];
  }

  KERNEL void clear(int64_t row, Lanes lanes) const {
    lanes.each(slots,
               [&](int64_t i) { ids[row * slots + i] = kNoKey, codes[row * slots + i] = 0; });
    lanes.each(input_width, [&](int64_t i) { inputs[row * input_width + i] = 0; });
    if (lanes.first()) dst[row] = kNoKey;
  }
};

struct Draws {
  GroupTable new_events;  // one group, or none
  const int64_t* learnt;
  int64_t room, most_replays, replays_per_new;
  uint64_t seed;

  INLINE int64_t count() const { return *new_events.count ? new_events.starts[1] : 0; }
  INLINE int64_t examples() const {
    return count() + smaller(most_replays, replays_per_new * count());
  }
  INLINE int64_t end() const {
    return smaller(larger<int64_t>(*learnt, 0), INT64_MAX / 2) + count();
  }
  INLINE int64_t row_of_new(int64_t index) const { return (end() - count() + index) % room; }

  // The row of one of the `latest` examples, or kNoKey while the store is empty.
  INLINE int64_t any_of(int64_t latest, int64_t draw) const {
    const int64_t span = smaller(smaller(latest, room), end());
    const auto back = static_cast<int64_t>(double(uniform(seed << 32 ^ end(), ~draw)) * span);
    return span > 0 ? (end() - 1 - back) % room : kNoKey;
  }
};

// Gives [new | replayed | padding] examples; their destinations, and then the negatives; and the
// batch's row of each new example, with a mask. With `trim`, a CPU leaves the padding out.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> replay_examples(
    Tensor stored_ids, Tensor stored_codes, Tensor stored_inputs, Tensor stored_dst, Tensor learnt,
    Tensor ids, Tensor codes, Tensor inputs, Tensor dst, int64_t burst, int64_t most_replays,
    int64_t replays_per_new, int64_t negatives, int64_t seed, bool trim) {
  const Launch run("replay_examples", stored_inputs);
  run.state(stored_ids, "stored_ids", {kAny, kAny}, ScalarType::Int);
  const int64_t room = stored_ids.size(0), slots = stored_ids.size(1);
  run.state(stored_codes, "stored_codes", {room, slots}, ScalarType::Byte);
  run.state(stored_inputs, "stored_inputs", {room, kAny}, ScalarType::Float);
  run.state(stored_dst, "stored_dst", {room}, ScalarType::Long);
  run.state(learnt, "learnt", {}, ScalarType::Long);
  ids = run.indices(ids, "ids", {kAny, slots});
  const int64_t events = ids.size(0), width = stored_inputs.size(1);
  codes = run.indices(codes, "codes", {events, slots});
  inputs = run.values(inputs, "inputs", {events, width});
  dst = run.indices(dst, "dst", {events});
  run.require(0 < room && events <= room, "the store has room for ", room, " examples");
  run.require(most_replays >= 0 && replays_per_new >= 0 && negatives >= 0,
              "no count may be negative");

  using Wide = Examples<int64_t, int64_t>;
  const Wide batch{data<int64_t>(ids),
                   data<int64_t>(codes),
                   data<float>(inputs),
                   data<int64_t>(dst),
                   slots,
                   width};
  const Examples<int32_t, uint8_t> store{data<int32_t>(stored_ids),
                                         data<uint8_t>(stored_codes),
                                         data<float>(stored_inputs),
                                         data<int64_t>(stored_dst),
                                         slots,
                                         width};
  const Buffer<int64_t> buffer = run.buffer<int64_t>(events);
  int64_t* const keys = buffer.data;
  run.items(events, [=] KERNEL(int64_t event) {
    keys[event] = 0;
    for (int64_t place = 0; place < smaller(burst, slots); ++place) {
      if (batch.ids[event * slots + place] == batch.dst[event]) keys[event] = kNoKey;
    }
  });
  const Groups kept = run.group_by(keys, events, 1);
  int64_t* const total = data<int64_t>(learnt);
  const Draws draws{kept.table, total, room, most_replays, replays_per_new, uint64_t(seed)};
  trim = trim && Launch::kOnHost;
  const int64_t new_rows = trim ? draws.count() : events;
  const int64_t rows = trim ? draws.examples() : events + most_replays;

  Tensor batch_rows = run.empty({new_rows}, ScalarType::Long);
  Tensor is_new = run.empty({new_rows}, ScalarType::Bool);
  int64_t* const event_of = data<int64_t>(batch_rows);
  bool* const real = data<bool>(is_new);
  run.rows<int64_t>(new_rows, slots + width, [=] KERNEL(int64_t row, Lanes lanes) {
    const bool used = row < draws.count();
    const int64_t event = used ? draws.new_events.members[row] : 0;
    if (used) store.copy(draws.row_of_new(row), batch, event, lanes);
    if (lanes.first()) event_of[row] = event, real[row] = used;
  });

  Tensor out_ids = run.empty({rows, slots}, ScalarType::Long);
  Tensor out_codes = run.empty({rows, slots}, ScalarType::Long);
  Tensor out_inputs = run.empty({rows, width});
  Tensor scored = run.empty({rows + negatives}, ScalarType::Long);
  const Wide out{data<int64_t>(out_ids),
                 data<int64_t>(out_codes),
                 data<float>(out_inputs),
                 data<int64_t>(scored),
                 slots,
                 width};
  run.rows<int64_t>(rows, 2 * slots + width, [=] KERNEL(int64_t row, Lanes lanes) {
    if (row >= draws.examples()) return out.clear(row, lanes);
    const bool fresh = row < draws.count();
    out.copy(row, store, fresh ? draws.row_of_new(row) : draws.any_of(room, negatives + row),
             lanes);
  });
  // Three in four are destinations of the latest tenth of the stream.
  run.items(negatives, [=] KERNEL(int64_t draw) {
    const int64_t lately = larger(larger<int64_t>(draws.end() / 10, 1), draws.count());
    const int64_t row = draws.any_of(draw % 4 ? lately : room, draw);
    out.dst[rows + draw] = row == kNoKey ? kNoKey : store.dst[row];
  });
  run.items(1, [=] KERNEL(int64_t) { *total = draws.end(); });
  return {out_ids, out_codes, out_inputs, scored, batch_rows, is_new};
}

}  // namespace

DGNN_OP(replay_examples,
        "(Tensor(a!) stored_ids, Tensor(b!) stored_codes, Tensor(c!) stored_inputs, "
        "Tensor(d!) stored_dst, Tensor(e!) learnt, Tensor ids, Tensor codes, Tensor inputs, "
        "Tensor dst, int burst, int most_replays, int replays_per_new, int negatives, int seed, "
        "bool trim) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)")

}  // namespace dgnn
