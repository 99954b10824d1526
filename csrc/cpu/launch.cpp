#include "cpu/launch.h"

#include <vector>

namespace dgnn {
inline namespace cpu {

void Launch::check_range(const int64_t* indices, int64_t count, int64_t bound, const char* name,
                         int64_t lowest) const {
  const auto outside = [=](int64_t i) {
    return uint64_t(indices[i]) - uint64_t(lowest) >= uint64_t(bound - lowest);
  };
  int64_t bad = 0;
  vectorised([=, &bad] {
    int64_t found = 0;
    for (int64_t i = 0; i < count; ++i) found += outside(i);
    bad = found;
  });
  if (bad == 0) return;
  int64_t first = 0;
  while (!outside(first)) ++first;
  std::ostringstream text;
  text << op() << ": " << name << " holds " << indices[first] << " at position " << first
       << ", outside [0, " << bound << ")";
  throw std::out_of_range(text.str());
}

void Launch::check_finite(const Tensor& numbers, const char* name, bool allow_infinite) const {
  if (numbers.scalar_type() != ScalarType::Double) return;
  const double* const values = data<double>(numbers);
  for (int64_t i = 0, count = numbers.numel(); i < count; ++i) {
    require(!is_bad_number(values[i], allow_infinite), name, " holds ", values[i], " at position ",
            i, ", which is not a finite number");
  }
}

// A counting sort, with groups in order of first appearance. The loops have no branch to
// mispredict.
Groups Launch::group_by(const int64_t* keys, int64_t items, int64_t bound) const {
  const int64_t most = smaller(items, bound);
  Buffer<int64_t> storage = buffer<int64_t>(2 * most + items + 3);
  int64_t* const found = storage.data + 1;
  int64_t* const starts = found + most + 1;
  int64_t* const members = starts + most + 1;

  // All zero between calls, so a call costs in its items and not in `bound`.
  thread_local std::vector<int64_t> table;
  if (static_cast<int64_t>(table.size()) <= bound) {
    table = {};
    table.reserve(bound + bound / 8 + 1);
    prefer_huge_pages(table.data(), table.capacity() * sizeof(int64_t));
    table.resize(table.capacity());
  }
  int64_t* const cursor = table.data() - kNoKey;

  int64_t count = 0;
  cursor[kNoKey] = 1;
  for (int64_t item = 0; item < items; ++item) {
    const int64_t key = keys[item];
    prefetch_line(cursor + keys[smaller(item + 32, items - 1)]);
    found[count] = key;
    count += cursor[key]++ == 0;
  }
  starts[0] = 0;
  for (int64_t group = 0; group < count; ++group) {
    starts[group + 1] = starts[group] + cursor[found[group]];
    cursor[found[group]] = starts[group];
  }
  cursor[kNoKey] = starts[count];  // keyless items land behind every group
  for (int64_t item = 0; item < items; ++item) members[cursor[keys[item]]++] = item;
  for (int64_t group = 0; group < count; ++group) cursor[found[group]] = 0;

  storage.data[0] = count;
  return {storage, {storage.data, found, starts, members}, items, count};
}

namespace {

// A CPU call raises at once, so nothing is ever left to report.
void check_indices(Tensor) {}

// Its checks cost too little to skip.
void begin_checked_step(Tensor, int64_t) {}
void end_checked_step(Tensor) {}

void use_huge_pages(Tensor untouched) { prefer_huge_pages(untouched); }

}  // namespace

DGNN_OP(check_indices, "(Tensor on_device) -> ()")
DGNN_OP(begin_checked_step, "(Tensor on_device, int padding_node) -> ()")
DGNN_OP(end_checked_step, "(Tensor on_device) -> ()")
DGNN_OP(use_huge_pages, "(Tensor untouched) -> ()")

}  // namespace cpu
}  // namespace dgnn
