// The FIFO rings: a row of slots for each node, and a count of all writes to it.
#pragma once

#include "core/device.h"

namespace dgnn {

// Where one node's entries lie. Place 0 is the newest.
struct Ring {
  int64_t slots;
  int64_t filled;
  int64_t newest;

  INLINE Ring(int64_t slots, int64_t writes)
      : slots(slots),
        filled(smaller(larger<int64_t>(writes, 0), slots)),
        newest(filled > 0 ? (writes - 1) % slots : 0) {}

  INLINE int64_t slot(int64_t place) const { return newest - place + (place > newest ? slots : 0); }
};

// Counts `added` writes to a node, and gives its ring as it stands after them.
KERNEL inline Ring advance(int64_t* count, int64_t slots, int64_t added, Lanes lanes) {
  const int64_t writes = smaller(larger<int64_t>(*count, 0), INT64_MAX - added) + added;
  lanes.sync();
  if (lanes.first()) *count = writes;
  return Ring(slots, writes);
}

// In a large graph each ring that is written is a cache miss, and its count says where its next
// slot is. So this starts to load a later group's count, and gives a nearer one's next entry to
// load.
KERNEL inline int64_t entry_soon_written(const int64_t* counts, int64_t slots,
                                         const GroupTable& groups, Group group) {
  Lanes::prefetch(counts + groups.key_after(group.index, 24), 1);
  const int64_t node = groups.key_after(group.index, smaller<int64_t>(group.ahead, 10));
  return node * slots + Ring(slots, smaller(counts[node], INT64_MAX - 1) + 1).newest;
}

// Checked mailbox state: mail [nodes, slots, width] and count [nodes].
struct Mailbox {
  int64_t nodes, slots, width;
  void* mail;
  int64_t* count;

  Mailbox(const Call& call, const Tensor& mail_state, const Tensor& count_state) {
    call.state(mail_state, "mail", {kAny, kAny, kAny}, call.dtype());
    nodes = mail_state.size(0), slots = mail_state.size(1), width = mail_state.size(2);
    call.require(slots > 0, "a mailbox needs at least one slot");
    call.state(count_state, "count", {nodes}, ScalarType::Long);
    mail = mail_state.data_ptr();
    count = data<int64_t>(count_state);
  }

  INLINE Ring ring(int64_t node) const { return Ring(slots, count[node]); }

  template <typename T>
  INLINE T* at(int64_t node, int64_t slot) const {
    return static_cast<T*>(mail) + (node * slots + slot) * width;
  }

  template <typename T>
  KERNEL void prefetch_for_writing(const Time* stamps, const GroupTable& groups,
                                   Group group) const {
    const int64_t entry = entry_soon_written(count, slots, groups, group);
    Lanes::prefetch(static_cast<T*>(mail) + entry * width, width * sizeof(T));
    Lanes::prefetch(stamps + entry, 1);
  }
};

// Checked neighbour state: ids and times [nodes, slots], and when each node was last deleted.
struct Neighbors {
  int64_t nodes, slots;
  Clock clock;
  const int64_t* ids;
  const Time* times;
  const Time* deleted_at;

  Neighbors(const Call& call, const Tensor& id_state, const Tensor& time_state,
            const Tensor& deleted_state) {
    call.state(id_state, "neighbors", {kAny, kAny}, ScalarType::Long);
    nodes = id_state.size(0), slots = id_state.size(1);
    clock = call.clock(time_state, "neighbor_time", {nodes, slots});
    call.state(deleted_state, "deleted_at", {nodes}, time_state.scalar_type());
    ids = data<int64_t>(id_state);
    times = data<Time>(time_state);
    deleted_at = data<Time>(deleted_state);
  }

  // The neighbour in a slot, or kNoKey. An id past the last node is left for a range check to find.
  // Deleting a node only notes the time, as finding it in all other rings would cost in the nodes.
  INLINE int64_t live(int64_t node, int64_t slot) const {
    return unless_deleted(ids[node * slots + slot], times[node * slots + slot]);
  }

  KERNEL void prefetch_deletions(int64_t node) const {
    for (int64_t slot = 0; slot < slots; ++slot) {
      const auto id = static_cast<uint64_t>(ids[node * slots + slot]);
      Lanes::prefetch(deleted_at + smaller<uint64_t>(id, nodes - 1), 1);
    }
  }

  INLINE int64_t unless_deleted(int64_t id, Time met) const {
    const bool known = static_cast<uint64_t>(id) < static_cast<uint64_t>(nodes);
    const bool deleted = clock.order(met) <= clock.order(deleted_at[known ? id : 0]);
    return id | (kNoKey * (known & deleted));
  }
};

}  // namespace dgnn
