#include "cuda/launch.h"

#include <atomic>
#include <bit>
#include <map>
#include <mutex>

#include "cuda/block_groups.h"

namespace dgnn {
inline namespace gpu {
namespace {

// The first bad index or number since the last report. The names are host strings, which the device
// only copies.
struct Fault {
  const char* op;
  const char* name;
  int64_t value;
  int64_t position;
  int64_t bound;
};

// As a bound: the value is the bits of a float64.
constexpr int64_t kNotFinite = -1;

// For the record of faults and the open steps.
std::mutex guard;
std::map<std::pair<int32_t, Stream>, std::shared_ptr<CheckedStep>> open_steps;

Fault* first_fault() {
  static Fault* const record = static_cast<Fault*>(shared_with_host(sizeof(Fault)));
  return record;
}

// Python waits for its stream before it calls this.
void check_indices(Tensor) {
  const std::lock_guard lock(guard);
  if (!std::atomic_ref(first_fault()->op).load()) return;
  const Fault bad = *first_fault();
  *first_fault() = {};
  std::ostringstream text;
  text << bad.op << ": " << bad.name << " holds ";
  if (bad.bound == kNotFinite) {
    text << bits_as<double>(bad.value) << " at position " << bad.position
         << ", which is not a finite number; that call wrote nothing";
    throw std::invalid_argument(text.str());
  }
  text << bad.value << " at position " << bad.position << ", outside [0, " << bad.bound
       << "); that call wrote nothing";
  throw std::out_of_range(text.str());
}

// Values that a skipped kernel never wrote are garbage, but then the flag is already set.
template <typename Value, typename IsBad>
struct Check {
  const Value* values;
  IsBad is_bad;
  Fault fault;
  Fault* record;
  int* flag;

  KERNEL void operator()(int64_t i) const {
    if (is_bad(values[i]) && atomicExch(flag, 1) == 0 && !record->op) {
      // A thread that waits for another stream may be reading, so `op` comes last.
      *record = {nullptr, fault.name, bits_as<int64_t>(values[i]), i, fault.bound};
      __threadfence_system();
      record->op = fault.op;
    }
  }
};

std::pair<int32_t, Stream> stream_of(const Tensor& tensor) {
  return {tensor.get_device_index(), current_stream(tensor.get_device_index())};
}

void begin_checked_step(Tensor on_device, int64_t padding_node) {
  const std::lock_guard lock(guard);
  open_steps[stream_of(on_device)] = std::make_shared<CheckedStep>(CheckedStep{padding_node, {}});
}

void end_checked_step(Tensor on_device) {
  const std::lock_guard lock(guard);
  open_steps.erase(stream_of(on_device));
}

}  // namespace

std::shared_ptr<CheckedStep> checked_step(int32_t device, Stream stream) {
  const std::lock_guard lock(guard);
  const auto found = open_steps.find({device, stream});
  return found == open_steps.end() ? nullptr : found->second;
}

template <typename Value, typename IsBad>
void Launch::check_each(const Value* values, int64_t count, const char* name, int64_t bound,
                        const IsBad& is_bad) const {
  if (count == 0 || step_) return;
  if (!failed_) {
    failed_ = buffer<int>(1);
    fill_bytes(failed_->owner, 0);
  }
  const Check<Value, IsBad> check{
      values, is_bad, {op(), name, 0, 0, bound}, first_fault(), failed_->data};
  start(run_items<Check<Value, IsBad>>, count, count, static_cast<const int*>(nullptr), check);
}

void Launch::check_range(const int64_t* indices, int64_t count, int64_t bound, const char* name,
                         int64_t lowest) const {
  check_each(indices, count, name, bound,
             [=] KERNEL(int64_t index) { return index < lowest || index >= bound; });
}

void Launch::check_finite(const Tensor& numbers, const char* name, bool allow_infinite) const {
  if (numbers.scalar_type() != ScalarType::Double) return;
  check_each(data<double>(numbers), numbers.numel(), name, kNotFinite,
             [=] KERNEL(double number) { return is_bad_number(number, allow_infinite); });
}

// A stable sort, with groups in order of key.
Groups Launch::group_by(const int64_t* keys, int64_t count, int64_t bound) const {
  const int64_t capacity = smaller(count, bound);
  Buffer<int64_t> storage = buffer<int64_t>(2 * capacity + count + 2);
  int64_t* const total = storage.data;
  int64_t* const found = total + 1;
  int64_t* const starts = found + capacity;
  int64_t* const members = starts + capacity + 1;
  const Groups groups{storage, {total, found, starts, members}, count, capacity};
  if (capacity == 0) {
    fill_bytes(storage.owner, 0);
    return groups;
  }

  const int bits = std::bit_width(static_cast<uint64_t>(bound));
  const int item_bits = std::bit_width(static_cast<uint64_t>(count - 1));
  const auto ran_in_block = [&](auto entry) {
    using Entry = decltype(entry);
    if (count > kBlockEntries<Entry> || bits + item_bits > 8 * int(sizeof(Entry))) return false;
    launch_kernel(group_in_block<Entry>, 1, kWidestBlock, stream_, keys, static_cast<int>(count),
                  item_bits, failed(), OpenTable{total, found, starts, members});
    return true;
  };
  if (ran_in_block(uint32_t{}) || ran_in_block(uint64_t{})) return groups;

  require(count <= INT32_MAX, "too many rows for one call");
  const Buffer<int64_t> scratch = buffer<int64_t>(4 * count);
  int64_t* const numbers = scratch.data;
  uint64_t* const unsorted = reinterpret_cast<uint64_t*>(numbers + count);
  uint64_t* const sorted = unsorted + count;
  int* const rank = reinterpret_cast<int*>(sorted + count);
  uint8_t* const opens = reinterpret_cast<uint8_t*>(rank + count);
  const uint64_t last = bound;  // the key of keyless items

  items(count, [=] KERNEL(int64_t i) {
    unsorted[i] = keys[i] == kNoKey ? last : keys[i];
    numbers[i] = i;
  });
  sort_pairs(*this, stream_, unsorted, sorted, numbers, members, count, bits);
  items(count, [=] KERNEL(int64_t i) {
    opens[i] = sorted[i] != last && (i == 0 || sorted[i] != sorted[i - 1]);
  });
  running_sum(*this, stream_, opens, rank, count);
  items(count, [=] KERNEL(int64_t i) {
    if (opens[i]) {
      found[rank[i] - 1] = static_cast<int64_t>(sorted[i]);
      starts[rank[i] - 1] = i;
    }
    const bool ends = sorted[i] != last && (i + 1 == count || sorted[i + 1] == last);
    if (ends) starts[rank[i]] = i + 1;
    if (i + 1 == count) *total = rank[i];
  });
  return groups;
}

DGNN_OP(check_indices, "")
DGNN_OP(begin_checked_step, "")
DGNN_OP(end_checked_step, "")

}  // namespace gpu
}  // namespace dgnn
