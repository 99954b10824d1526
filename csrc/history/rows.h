// The rows that pair history keeps in plain int64 tensors. All zeros is the empty state.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace dgnn::history {

constexpr int kScales = 4;
constexpr int kPartners = 32;
constexpr int kFollowers = 16;
constexpr double kAgeUnitsPerScale = 100;  // Ages count in hundredths of the shortest time scale.

[[noreturn]] inline void damaged() {
  throw std::runtime_error("pair history: the state is damaged");
}

// A view of a tensor's rows. Links between rows come from saved files, so each is checked.
template <typename Row>
struct Rows {
  Row* data;
  int64_t capacity;

  Row& operator[](int64_t index) const {
    if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(capacity)) damaged();
    return data[index];
  }
};

// When something happens: its time, and how many events the stream has had by then.
struct Moment {
  double time;
  int64_t events;
};

// How often and how lately something happened.
struct Record {
  Moment last;
  int64_t count;
  float decayed[kScales];

  // Never negative, and 0 for what has not happened.
  double age(double now) const { return count ? now - last.time : 0; }

  float decayed_at(double now, int scale, const double* time_scales) const {
    // Denormal floats are slow, and no count this small matters.
    const float exponent = static_cast<float>(age(now) / time_scales[scale]);
    return count && exponent < 30 ? decayed[scale] * std::exp(-exponent) : 0;
  }

  void add(Moment now, const double* time_scales) {
    for (int scale = 0; scale < kScales; ++scale) {
      decayed[scale] = decayed_at(now.time, scale, time_scales) + 1;
    }
    ++count;
    last = now;
  }

  // A deletion leaves its moment in an otherwise empty record.
  bool deleted_at(double time) const { return !count && last.events && last.time == time; }
};

struct Contact {
  int32_t node;
  uint32_t count;
  double time;
};

// The latest distinct nodes met, newest first.
template <int Capacity>
struct Contacts {
  int64_t used;
  Contact items[Capacity];

  int size() const { return static_cast<int>(std::clamp<int64_t>(used, 0, Capacity)); }

  int find(int32_t node) const {
    int place = 0;
    while (place < size() && items[place].node != node) ++place;
    return place;
  }

  // Meetings up to `forgotten_until` no longer count.
  void meet(int32_t node, double time, double forgotten_until) {
    const int place = find(node);
    const bool known = place < size() && items[place].time > forgotten_until;
    const uint32_t count = known ? items[place].count : 0;
    if (place == size()) used = std::min(size() + 1, Capacity);
    const int moved = std::min(place, Capacity - 1);
    std::copy_backward(items, items + moved, items + moved + 1);
    items[0] = {node, count + (count != UINT32_MAX), time};
  }

  void remove(int32_t node) {
    const int place = find(node);
    if (place == size()) return;
    std::copy(items + place + 1, items + size(), items + place);
    used = size() - 1;
    items[used] = {};
  }
};

// What a node is like when it is met, through log1p.
struct Profile {
  float idle, degree;
};

struct Node {
  // Where in the saved rows this node's copy may lie; in a copy, whose it is.
  int32_t saved;
  int32_t was_deleted;
  double deletion_time;
  Record sent, received;
  double first_time;
  uint32_t degree;
  float novelty;  // A moving average of whether its partner was new.
  Profile taste;  // A moving average over its new partners.
  int64_t last_destination;
  Contacts<kPartners> partners;
  Contacts<kFollowers> followers;  // Where sources went next after coming here.

  bool seen() const { return sent.count || received.count; }
  bool lists_all_partners() const { return degree <= static_cast<uint32_t>(partners.size()); }
  double forgotten_until() const { return was_deleted ? deletion_time : -HUGE_VAL; }
};

// The front of a node's row: its own figures, and those with its partners.
constexpr size_t kNodeFigures = offsetof(Node, partners), kNodePartners = offsetof(Node, followers);

struct Pair {
  uint64_t key;
  int32_t bucket;  // The first row of the hash chain that has this row's number.
  int32_t next_in_bucket;
  int32_t staler, fresher;
  Record record;
};

struct Header {
  // Python reads and writes these; see `Field` in ops/pair_history.py.
  int64_t num_nodes;
  int64_t max_pairs;
  int64_t undirected;
  int64_t pairs;
  int64_t saved_pairs;
  int64_t saved_nodes;
  double time_scales[kScales];

  int64_t changes;  // Events and deletions so far.
  int64_t origin;   // Taken from every time before it is narrowed to a double.
  double newest;
  int64_t any_node_deleted;
  int64_t events, saved_events;
  Record stream, saved_stream;
};

}  // namespace dgnn::history
