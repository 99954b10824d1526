// With x the mails summed at the events' ends and A one step along the rings, the sum over all
// paths of up to k steps is y(k) = x + decay A y(k - 1). So a hop only needs the last hop's mean,
// path count and newest time for each node, and no path is ever listed.
#include "ops/rings.h"

namespace dgnn {
namespace {

constexpr int64_t kMostHops = 1000;

// What reaches one node. Rows are means and never sums, which would overflow with the hops.
template <typename T>
struct Parcel {
  const T* row;
  double paths;
  int64_t newest;  // as Clock::order gives it
};

// A parcel for each group of one hop.
template <typename T>
struct Level {
  Groups groups;
  Buffer<Parcel<T>> parcels;
  Buffer<T> rows;
};

// Sends each group's mean to a level, for the next hop.
template <typename T>
struct ToLevel {
  using Value = T;
  Parcel<T>* parcels;
  T* rows;
  int64_t width;

  KERNEL void prefetch(const GroupTable&, Group) const {}

  KERNEL T* open(Group group, double paths, int64_t newest, Lanes lanes) const {
    T* const row = rows + group.index * width;
    if (lanes.first()) parcels[group.index] = {row, paths, newest};
    return row;
  }
};

// Sends each group's mean to its node's mailbox.
template <typename T>
struct ToMailbox {
  using Value = T;
  Mailbox box;
  Time* stamps;
  Clock clock;

  KERNEL void prefetch(const GroupTable& receivers, Group group) const {
    box.prefetch_for_writing<T>(stamps, receivers, group);
  }

  KERNEL T* open(Group group, double, int64_t newest, Lanes lanes) const {
    const int64_t slot = advance(box.count + group.key, box.slots, 1, lanes).newest;
    if (lanes.first()) stamps[group.key * box.slots + slot] = clock.order(newest);
    return box.at<T>(group.key, slot);
  }
};

// The items of the first grouping: both ends of each event.
template <typename T>
struct FromEvents {
  const T* values;
  const Time* times;
  Clock clock;
  int64_t width;

  INLINE Parcel<T> parcel(int64_t item) const {
    return {values + item / 2 * width, 1, clock.order(times[item / 2])};
  }
  INLINE double gain(int64_t) const { return 1; }
};

// The items of a hop: each seed stays where it is, and then each sender fills its ring's slots.
template <typename T>
struct FromSenders {
  const Parcel<T>* seeds;
  const Parcel<T>* senders;
  int64_t seed_items;
  double per_slot;  // 1 / slots, as a 64-bit division is slow on both devices
  double decay;

  INLINE const Parcel<T>& parcel(int64_t item) const {
    const auto sender = static_cast<int64_t>((item - seed_items + 0.5) * per_slot);
    return *(item < seed_items ? seeds + item : senders + sender);
  }
  INLINE double gain(int64_t item) const { return item < seed_items ? 1 : decay; }
};

template <typename Row, typename Weight>
struct Term {
  const Row* row;
  Weight weight;
};

// Averages each group's parcels, weighted by their paths.
template <typename T, typename Row, typename Source, typename Target>
void deliver(const Launch& run, const Groups& groups, int64_t width, Source source, Target target) {
  using Weighted = Term<Row, Sum<T>>;
  const Buffer<Weighted> buffer = run.buffer<Weighted>(groups.items);
  Weighted* const all_terms = buffer.data;
  const GroupTable table = groups.table;
  run.groups<T>(groups, width, [=] KERNEL(Group group, Lanes lanes) {
    target.prefetch(table, group);
    int64_t newest = INT64_MIN;
    const double paths = lanes.tally<double>(group.size, [&](int64_t member) {
      const auto& parcel = source.parcel(group.members[member]);
      newest = larger(newest, parcel.newest);
      return parcel.paths;
    });
    newest = lanes.max(newest);
    auto* const mean = target.open(group, paths, newest, lanes);
    const double share = 1 / paths;
    Weighted* const terms = all_terms + group.start;
    lanes.few(group.size, [&](int64_t member) {
      const int64_t item = group.members[member];
      const auto& parcel = source.parcel(item);
      terms[member] = {parcel.row, Sum<T>(parcel.paths * share * source.gain(item))};
    });
    lanes.sync();
    lanes.combine<Sum<T>>(
        width, group.size,
        [&](int64_t member) {
          const Weighted term = terms[member];
          return [=](int64_t column) { return term.weight * Sum<T>(term.row[column]); };
        },
        [&](int64_t column, Sum<T> total) { mean[column] = typename Target::Value(total); });
  });
}

template <typename T, typename Row, typename Source>
Level<Sum<T>> deliver_to_level(const Launch& run, const Groups& groups, int64_t width,
                               Source source) {
  Level<Sum<T>> level{groups, run.buffer<Parcel<Sum<T>>>(groups.capacity),
                      run.buffer<Sum<T>>(groups.capacity * width)};
  deliver<T, Row>(run, groups, width, source,
                  ToLevel<Sum<T>>{level.parcels.data, level.rows.data, width});
  return level;
}

// Groups the items of FromSenders by the node that they reach.
Groups route(const Launch& run, Neighbors rings, const Groups& seeds, const Groups& senders,
             Share share) {
  const int64_t seed_items = seeds.capacity, items = seed_items + senders.capacity * rings.slots;
  const Buffer<int64_t> buffer = run.buffer<int64_t>(items);
  int64_t* const keys = buffer.data;
  const GroupTable from_seeds = seeds.table, from_senders = senders.table;
  // Seeds are among the senders, so there are never more of them.
  run.items(
      senders.capacity,
      [=] KERNEL(int64_t index) {
        if (index < seed_items)
          keys[index] = index < *from_seeds.count ? share.keep(from_seeds.keys[index]) : kNoKey;
        int64_t* const sent = keys + seed_items + index * rings.slots;
        const int64_t node = index < *from_senders.count ? from_senders.keys[index] : kNoKey;
        if (node != kNoKey) {
          const int64_t later = from_senders.key_after(index, 8) * rings.slots;
          Lanes::prefetch(rings.ids + later, rings.slots * sizeof(int64_t));
          Lanes::prefetch(rings.times + later, rings.slots * sizeof(Time));
        }
        for (int64_t slot = 0; slot < rings.slots; ++slot) {
          sent[slot] = node == kNoKey ? kNoKey : share.keep(rings.live(node, slot));
        }
      },
      rings.slots);
  run.check_range(keys, items, rings.nodes, "neighbors", kNoKey);
  return run.group_by(keys, items, rings.nodes);
}

template <typename T>
void travel(const Launch& run, const Groups& ends, FromEvents<T> events, Neighbors rings,
            int64_t hops, double decay, Share share, ToMailbox<T> mailboxes) {
  const int64_t width = events.width;
  if (hops == 0) return deliver<T, T>(run, ends, width, events, mailboxes);
  const Level<Sum<T>> seeds = deliver_to_level<T, T>(run, ends, width, events);
  Level<Sum<T>> senders = seeds;
  for (int64_t hop = 1;; ++hop) {
    const Groups receivers =
        route(run, rings, seeds.groups, senders.groups, hop == hops ? share : Share{});
    const FromSenders<Sum<T>> source{seeds.parcels.data, senders.parcels.data,
                                     seeds.groups.capacity, 1.0 / rings.slots, decay};
    if (hop == hops) return deliver<T, Sum<T>>(run, receivers, width, source, mailboxes);
    senders = deliver_to_level<T, Sum<T>>(run, receivers, width, source);
  }
}

void propagate(Tensor mail, Tensor mail_time, Tensor count, Tensor neighbors, Tensor neighbor_time,
               Tensor deleted_at, Tensor src, Tensor dst, Tensor values, Tensor t, int64_t hops,
               double decay, int64_t part, int64_t parts, std::optional<Tensor> active) {
  const Launch run("propagate", mail);
  const Mailbox box(run, mail, count);
  const Clock clock = run.clock(mail_time, "mail_time", {box.nodes, box.slots});
  const Neighbors rings(run, neighbors, neighbor_time, deleted_at);
  run.require(rings.nodes == box.nodes, "the mailbox has ", box.nodes, " nodes, and the rings ",
              rings.nodes);
  src = run.indices(src, "src", {kAny});
  const int64_t events = src.size(0);
  dst = run.indices(dst, "dst", {events});
  values = run.values(values, "values", {events, box.width});
  t = run.input(t, "t", {events}, mail_time.scalar_type());
  if (active) active = run.input(*active, "active", {events}, ScalarType::Bool);
  run.check_finite(t, "t");
  run.require(hops >= 0, "hops must not be negative");
  run.require(std::isfinite(decay), "decay must be finite");
  if (rings.slots == 0) hops = 0;
  run.require(hops == 0 || hops * std::log10(rings.slots) < 280, hops, " hops over ", rings.slots,
              " neighbours make more paths than float64 can count");
  run.require(hops <= kMostHops, "hops must be at most ", kMostHops, ", not ", hops);

  const Share share = Share::checked(run, part, parts);
  const Groups ends =
      group_ends(run, src, dst, box.nodes, hops == 0 ? share : Share{}, data<bool>(active));
  run.dispatch([&](auto type) {
    using T = decltype(type);
    travel<T>(run, ends, {data<T>(values), data<Time>(t), clock, box.width}, rings, hops, decay,
              share, {box, data<Time>(mail_time), clock});
  });
}

}  // namespace

DGNN_OP(propagate,
        "(Tensor(a!) mail, Tensor(b!) mail_time, Tensor(c!) count, Tensor neighbors, "
        "Tensor neighbor_time, Tensor deleted_at, Tensor src, Tensor dst, Tensor values, Tensor t, "
        "int hops, float decay, int part=0, int parts=1, Tensor? active=None) -> ()")

}  // namespace dgnn
