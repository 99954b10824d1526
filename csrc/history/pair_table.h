// A hash table of pairs that also keeps them in order of last use.
#pragma once

#include "rows.h"

namespace dgnn::history {

// Rows 1 to `size` are in use. Row 0 closes the ring of staler and fresher links.
class PairTable {
 public:
  PairTable(Rows<Pair> rows, int64_t& size) : rows_(rows), size_(size) {}

  int64_t size() const { return size_; }
  int64_t room() const { return rows_.capacity - 1; }
  const Pair& stalest() const { return rows_[rows_[0].fresher]; }

  const Record* find(uint64_t key) const {
    const int32_t row = row_of(key);
    return row ? &rows_[row].record : nullptr;
  }

  void prefetch(uint64_t key) const { prefetch_line(&bucket(key)); }
  void prefetch_first(uint64_t key) const { prefetch_line(rows_.data + bucket(key)); }

  // Makes the pair the freshest. A new one takes the stalest's row once `limit` rows are in use.
  Record& use(uint64_t key, int64_t limit) {
    int32_t row = row_of(key);
    if (row) {
      leave_order(row);
    } else {
      row = size_ < limit ? static_cast<int32_t>(++size_) : evict();
      rows_[row].key = key;
      rows_[row].record = {};
      enter_bucket(row);
    }
    rows_[row].staler = rows_[0].staler;
    rows_[row].fresher = 0;
    rows_[rows_[0].staler].fresher = row;
    rows_[0].staler = row;
    return rows_[row].record;
  }

  void clear() {
    for (; size_ > 0; --size_) bucket(rows_[size_].key) = 0;
    rows_[0].staler = rows_[0].fresher = 0;
  }

  // Needed after the rows have moved to a tensor of another length.
  void rehash() {
    for (int64_t row = 0; row < rows_.capacity; ++row) rows_[row].bucket = 0;
    for (int32_t row = 1; row <= size_; ++row) enter_bucket(row);
  }

 private:
  int32_t& bucket(uint64_t key) const {
    key *= 0x9E3779B97F4A7C15ull;
    key = (key ^ (key >> 32)) * 0xD6E8FEB86659FD93ull;
    return rows_[((key >> 32) * static_cast<uint64_t>(rows_.capacity)) >> 32].bucket;
  }

  int32_t row_of(uint64_t key) const {
    int32_t row = bucket(key);
    for (int64_t steps = 0; row && rows_[row].key != key; row = rows_[row].next_in_bucket) {
      if (++steps > size_) damaged();  // The chain is a loop.
    }
    return row;
  }

  void enter_bucket(int32_t row) {
    int32_t& first = bucket(rows_[row].key);
    rows_[row].next_in_bucket = first;
    first = row;
  }

  void leave_order(int32_t row) {
    rows_[rows_[row].staler].fresher = rows_[row].fresher;
    rows_[rows_[row].fresher].staler = rows_[row].staler;
  }

  int32_t evict() {
    const int32_t row = rows_[0].fresher;
    leave_order(row);
    int32_t* link = &bucket(rows_[row].key);
    for (int64_t steps = 0; *link && *link != row; link = &rows_[*link].next_in_bucket) {
      if (++steps > size_) damaged();
    }
    *link = rows_[row].next_in_bucket;
    return row;
  }

  Rows<Pair> rows_;
  int64_t& size_;
};

}  // namespace dgnn::history
