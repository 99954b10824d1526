// A neighbour ring read together with a batch of events that are not yet in it.
#pragma once

#include "ops/rings.h"

namespace dgnn {

// An entry's code is twice its age, in powers of two, plus 1 if the ring's owner was the source.
constexpr int64_t kAges = 24;

struct Entry {
  int64_t partner;  // perhaps deleted since: see `live`
  int64_t event;    // its row in the batch, or kNoKey
  Time time;
  bool sent;
};

struct FreshRings {
  Neighbors rings;
  const int64_t* counts;
  const float* sent;
  Ends ends;
  const Time* times;
  int64_t events;
  double per_unit;

  FreshRings(const Launch& run, const Tensor& neighbors, const Tensor& neighbor_time,
             const Tensor& count, const Tensor& deleted_at, const Tensor& sent_state, Tensor& src,
             Tensor& dst, Tensor& t, double unit)
      : rings(run, neighbors, neighbor_time, deleted_at), per_unit(1 / unit) {
    run.require(unit > 0, "unit must be above 0");
    run.state(count, "count", {rings.nodes}, ScalarType::Long);
    run.state(sent_state, "sent", {rings.nodes, rings.slots}, ScalarType::Float);
    src = run.indices(src, "src", {kAny});
    events = src.size(0);
    dst = run.indices(dst, "dst", {events});
    t = run.input(t, "t", {events}, neighbor_time.scalar_type());
    run.check_finite(t, "t");
    run.check_range(src, rings.nodes, "src");
    run.check_range(dst, rings.nodes, "dst");
    counts = data<int64_t>(count), sent = data<float>(sent_state), times = data<Time>(t);
    ends = {data<int64_t>(src), data<int64_t>(dst)};
  }

  // How many events of the batch are strictly before `time`.
  INLINE int64_t before(Time time) const {
    int64_t low = 0, high = events;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      rings.clock.order(times[middle]) < rings.clock.order(time) ? low = middle + 1 : high = middle;
    }
    return low;
  }

  // 1 + the age in units.
  INLINE float age(Time from, Time to) const {
    const double units = rings.clock.elapsed(from, to) * per_unit;
    return units > 0 ? 1 + static_cast<float>(smaller(units, 1e30)) : 1;
  }

  INLINE int64_t code(const Entry& entry, Time now) const {
    const int64_t power = (bits_as<uint32_t>(age(entry.time, now)) >> 23) - 127;
    return 2 * smaller(power, kAges - 1) + entry.sent;
  }

  // How often the node is an end of the batch's first `visible` events.
  KERNEL int64_t fresh(int64_t node, int64_t visible, Lanes lanes) const {
    const int64_t *const src = ends.src, *const dst = ends.dst;
    return lanes.sum<int64_t>(
        visible, [=](int64_t i) { return int64_t(src[i] == node) + int64_t(dst[i] == node); });
  }

  INLINE int64_t live(const Entry& entry) const {
    return entry.event == kNoKey ? rings.unless_deleted(entry.partner, entry.time) : entry.partner;
  }

  KERNEL void prefetch(int64_t node, Lanes lanes) const {
    lanes.prefetch(rings.ids + node * rings.slots, rings.slots * sizeof(int64_t));
    lanes.prefetch(rings.times + node * rings.slots, rings.slots * sizeof(Time));
    lanes.prefetch(sent + node * rings.slots, rings.slots * sizeof(float));
    lanes.prefetch(counts + node, 1);
  }

  // visit(place, entry) for the node's entries, newest first. Gives how many there are.
  template <typename Visit>
  KERNEL int64_t each(int64_t node, int64_t visible, int64_t fresh, const Visit& visit) const {
    int64_t place = 0;
    fresh = smaller(fresh, rings.slots);
    for (int64_t event = visible - 1; place < fresh; --event) {
      if (ends.dst[event] == node) visit(place++, {ends.src[event], event, times[event], false});
      if (ends.src[event] == node && place < fresh) {
        visit(place++, {ends.dst[event], event, times[event], true});
      }
    }
    const Ring ring(rings.slots, counts[node]);
    for (int64_t old = 0; old < ring.filled && place < rings.slots; ++old) {
      const int64_t slot = ring.slot(old), entry = node * rings.slots + slot;
      visit(place++, {rings.ids[entry], kNoKey, rings.times[entry], sent[entry] > 0});
    }
    return place;
  }
};

}  // namespace dgnn
