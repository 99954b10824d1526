// The whole state, and how it looks from a given time.
//
// Events are applied at once. A later call may still ask about the newest time itself, which must
// not see that time's events, so a row is saved before the newest time first changes it. A query at
// that time prefers the saved row. Both cost the same however large the tie is.
#pragma once

#include "pair_table.h"

namespace dgnn::history {

struct State {
  Header& header;
  Rows<Node> nodes, saved_nodes;
  PairTable pairs, saved_pairs;

  uint64_t key(int32_t src, int32_t dst) const {
    if (header.undirected && src > dst) std::swap(src, dst);
    return static_cast<uint64_t>(src) << 32 | static_cast<uint32_t>(dst);
  }

  // Starts to load the front of a node's row. On a large graph it is not in the cache.
  void prefetch(int32_t id, size_t bytes) const {
    const char* const row = reinterpret_cast<const char*>(&nodes[id]);
    for (size_t offset = 0; offset < bytes; offset += 64) prefetch_line(row + offset);
  }

  const Node* saved_node(int32_t id) const {
    const int32_t row = nodes[id].saved;
    return row < header.saved_nodes && saved_nodes[row].saved == id ? &saved_nodes[row] : nullptr;
  }
};

// What happened strictly before `time`, or everything so far.
class View {
 public:
  static View before(const State& state, double time) {
    return {state, state.header.changes && time == state.header.newest};
  }
  static View latest(const State& state) { return {state, false}; }

  const double* time_scales() const { return state_.header.time_scales; }
  int64_t events() const { return saved_ ? state_.header.saved_events : state_.header.events; }
  int64_t events_since(const Record& record) const {
    return record.count ? events() - record.last.events + 1 : 0;
  }
  const Record& stream() const {
    return saved_ ? state_.header.saved_stream : state_.header.stream;
  }

  const Node& node(int32_t id) const {
    const Node* saved = saved_ ? state_.saved_node(id) : nullptr;
    return saved ? *saved : state_.nodes[id];
  }

  Record pair(int32_t src, int32_t dst) const {
    const uint64_t key = state_.key(src, dst);
    const Record* record = saved_ ? state_.saved_pairs.find(key) : nullptr;
    if (!record) record = state_.pairs.find(key);
    const bool known =
        record && remembers(src, record->last.time) && remembers(dst, record->last.time);
    return known ? *record : Record{};
  }

  void prefetch(int32_t id, size_t bytes) const { state_.prefetch(id, bytes); }

  // Visits up to `limit` contacts as (rank, contact), newest first.
  template <int Capacity, typename Visit>
  void each(const Contacts<Capacity>& contacts, int limit, Visit visit) const {
    for (int place = 0, rank = 0; place < contacts.size() && rank < limit; ++place) {
      const Contact& contact = contacts.items[place];
      if (remembers(contact.node, contact.time)) visit(rank++, contact);
    }
  }

 private:
  View(const State& state, bool saved) : state_(state), saved_(saved) {}

  // Deleting a node only notes the time, which hides all that others hold of it from before.
  bool remembers(int32_t id, double time) const {
    return !state_.header.any_node_deleted || time > node(id).forgotten_until();
  }

  const State& state_;
  bool saved_;
};

}  // namespace dgnn::history
