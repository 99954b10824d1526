#include "cuda/launch.h"

namespace dgnn {
inline namespace gpu {
namespace {

// The first bad index since the last report. The names are host strings, which the device only
// copies.
struct BadIndex {
  const char* op;
  const char* name;
  int64_t value;
  int64_t position;
  int64_t bound;
};

BadIndex* bad_index() {
  static BadIndex* const record = static_cast<BadIndex*>(shared_with_host(sizeof(BadIndex)));
  return record;
}

// Python waits for the device before it calls this.
void check_indices(Tensor) {
  const BadIndex bad = *bad_index();
  if (!bad.op) return;
  *bad_index() = {};
  std::ostringstream text;
  text << bad.op << ": " << bad.name << " holds " << bad.value << " at position " << bad.position
       << ", outside [0, " << bad.bound << "); that call wrote nothing";
  throw std::out_of_range(text.str());
}

}  // namespace

void Launch::check_range(const int64_t* indices, int64_t count, int64_t bound, const char* name,
                         int64_t lowest) const {
  if (count == 0) return;
  if (!failed_) {
    failed_ = buffer<int>(1);
    fill_bytes(failed_->owner, 0);
  }
  int* const flag = failed_->data;
  BadIndex* const record = bad_index();
  const char* const op_name = op();
  // Indices that a skipped kernel never wrote are garbage, but then the flag is already set.
  const auto check = [=] KERNEL(int64_t i) {
    const int64_t value = indices[i];
    if ((value < lowest || value >= bound) && atomicExch(flag, 1) == 0 && !record->op) {
      *record = {op_name, name, value, i, bound};
    }
  };
  start(run_items<std::decay_t<decltype(check)>>, count, count, static_cast<const int*>(nullptr),
        check);
}

// A stable radix sort, with groups in order of key.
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

  require(count <= INT32_MAX, "too many rows for one call");
  const Buffer<int64_t> scratch = buffer<int64_t>(4 * count);
  int64_t* const numbers = scratch.data;
  uint64_t* const unsorted = reinterpret_cast<uint64_t*>(numbers + count);
  uint64_t* const sorted = unsorted + count;
  int* const rank = reinterpret_cast<int*>(sorted + count);
  uint8_t* const opens = reinterpret_cast<uint8_t*>(rank + count);
  const uint64_t last = bound;  // the key of keyless items
  int bits = 1;
  while (last >> bits) ++bits;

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

}  // namespace gpu
}  // namespace dgnn
