// Items sorted into groups of equal key. A kernel that gives each group one owner needs no atomics,
// and treats repeated indices in event order.
#pragma once

#include "core/call.h"

namespace dgnn {

// A key that puts its item in no group.
constexpr int64_t kNoKey = -1;

struct Group {
  int64_t index;
  int64_t key;
  int64_t size;
  int64_t start;           // of its members, among those of all groups
  const int64_t* members;  // item numbers, ascending
  int64_t ahead = 0;       // later groups that the same thread runs, and whose state it may read
};

struct GroupTable {
  const int64_t* count;  // stays on the device
  const int64_t* keys;
  const int64_t* starts;
  const int64_t* members;

  // The key of a group some way on, for a kernel to prefetch.
  INLINE int64_t key_after(int64_t index, int64_t steps) const {
    return keys[smaller(index + steps, *count - 1)];
  }

  INLINE Group operator[](int64_t index) const {
    const int64_t start = starts[index];
    return {index, keys[index], starts[index + 1] - start, start, members + start};
  }
};

struct Groups {
  Buffer<int64_t> storage;
  GroupTable table;
  int64_t items;
  int64_t capacity;  // a bound on the count that the host knows; exact on a CPU
};

}  // namespace dgnn
