// The features of a query, in the order of `FEATURES` in ops/pair_history.py.
#pragma once

#include <array>

#include "state.h"

namespace dgnn::history {

constexpr int kRecordFeatures = 3 + kScales;
constexpr int kNodeFeatures = 2 * kRecordFeatures + 5;
constexpr int kStreamFeatures = 3;
constexpr int kPlaceFeatures = 3;
constexpr int kWeights = 4;
constexpr int kFeatures = 2 * kRecordFeatures + kScales + 2 * kNodeFeatures + kStreamFeatures +
                          kPlaceFeatures + 3 * kWeights;

constexpr int kPathPartners = 16;       // Paths leave the source by its latest partners only.
constexpr int kTransitionPartners = 8;  // Whose followers count as transitions.

// Writes one row's features from left to right.
class FeatureWriter {
 public:
  FeatureWriter(const View& view, double time, float* out) : view_(view), time_(time), out_(out) {}

  void put(double value) { *out_++ = static_cast<float>(std::min(value, 1e30)); }
  void put_age(double age) { put(age * kAgeUnitsPerScale / view_.time_scales()[0]); }

  template <size_t Size>
  void put(const std::array<float, Size>& values) {
    out_ = std::copy(values.begin(), values.end(), out_);
  }

  void put(const Record& record) {
    put(record.count);
    put_age(record.age(time_));
    put(view_.events_since(record));
    for (int scale = 0; scale < kScales; ++scale) {
      put(record.decayed_at(time_, scale, view_.time_scales()));
    }
  }

  void put(const Node& node) {
    put(node.sent);
    put(node.received);
    put_age(node.seen() ? time_ - node.first_time : 0);
    put(node.degree);
    put(node.novelty);
    put(std::exp(node.taste.idle) - 1);
    put(std::exp(node.taste.degree) - 1);
  }

  // In percent, as of the whole's last event, so that it says something however long ago that was.
  void put_share(const Record& part, const Record& whole) {
    const bool known = part.count && whole.count && part.last.time <= whole.last.time;
    for (int scale = 0; scale < kScales; ++scale) {
      const float count = known ? part.decayed_at(whole.last.time, scale, view_.time_scales()) : 0;
      put(known ? 100 * count / whole.decayed[scale] : 0);
    }
  }

 private:
  const View& view_;
  double time_;
  float* out_;
};

// A count of paths: plain, then weighted by rank, by age and by degree.
using Weighted = std::array<float, kWeights>;

// How a source reaches one node.
struct Reach {
  Weighted one_step, two_steps, transitions;
};

// Everything about a source that its candidates share, worked out once.
class Source {
 public:
  void load(const View& view, int32_t src, double time) {
    src_ = src;
    time_ = time;
    slots_.fill(0);
    used_ = 0;
    FeatureWriter own(view, time, own_features_.data());
    own.put(view.node(src));
    own.put_age(view.stream().age(time));
    own.put(view.stream().decayed_at(time, 0, view.time_scales()));
    own.put(view.stream().decayed_at(time, 2, view.time_scales()));

    view.each(view.node(src).partners, kPartners, [&](int rank, const Contact& partner) {
      const size_t paths = rank < kPathPartners ? kNodePartners : kNodeFigures;
      view.prefetch(partner.node, rank < kTransitionPartners ? sizeof(Node) : paths);
    });
    view.each(view.node(src).partners, kPartners, [&](int rank, const Contact& partner) {
      const Node& node = view.node(partner.node);
      const Weighted first = weights(view, rank, partner, degree_weight(node));
      entry(partner.node).one_step = first;
      if (rank >= kPathPartners) return;
      view.each(node.partners, kPartners, [&](int next_rank, const Contact& next) {
        if (next.node == src) return;
        accumulate(entry(next.node).two_steps, first, weights(view, next_rank, next, 1));
      });
      if (rank >= kTransitionPartners) return;
      view.each(node.followers, kFollowers, [&](int, const Contact& next) {
        const float count = static_cast<float>(next.count);
        const float share = count / static_cast<float>(std::max<int64_t>(node.received.count, 1));
        accumulate(entry(next.node).transitions,
                   {rank ? 0.f : 1.f, first[1], first[2], rank ? 0.f : 1.f},
                   {count, 10 * share, age_weight(view, next), 10 * share});
      });
    });
  }

  void write(const View& view, int32_t dst, float* out) const {
    const Node& node = view.node(dst);
    const Reach& direct = find(dst);
    Weighted common{}, paths{};
    float source_rank = 0;
    const float dst_weight = degree_weight(node);
    view.each(node.partners, kPartners, [&](int rank, const Contact& partner) {
      if (partner.node == src_) {
        source_rank = rank_weight(rank);
      } else if (const Reach& reach = find(partner.node); &reach != reaches_.data()) {
        accumulate(common, reach.one_step, weights(view, rank, partner, 1));
        accumulate(paths, reach.two_steps, weights(view, rank, partner, dst_weight));
      }
    });

    FeatureWriter row(view, time_, out);
    // Most candidates are strangers, and a search of the pairs would miss the cache twice.
    const bool strangers = (node.lists_all_partners() && source_rank == 0) ||
                           (view.node(src_).lists_all_partners() && direct.one_step[0] == 0);
    const Record pair = strangers ? Record{} : view.pair(src_, dst);
    row.put(pair);
    row.put_share(pair, view.node(src_).sent);
    row.put(strangers ? Record{} : view.pair(dst, src_));
    row.put(node);
    row.put(own_features_);
    row.put(src_ == dst);
    row.put(direct.one_step[1]);
    row.put(source_rank);
    row.put(common);
    row.put(paths);
    row.put(direct.transitions);
  }

 private:
  static constexpr int kMostReached =
      kPartners + kPathPartners * kPartners + kTransitionPartners * kFollowers;
  static constexpr int kSlotBits = 11;

  static float rank_weight(int rank) { return 4.f / static_cast<float>(1 + rank); }

  static float degree_weight(const Node& node) {
    return 4.f / std::sqrt(1.f + static_cast<float>(node.degree));
  }

  float age_weight(const View& view, const Contact& contact) const {
    const double scale = view.time_scales()[2];
    return static_cast<float>(4 * scale / (scale + (time_ - contact.time)));
  }

  Weighted weights(const View& view, int rank, const Contact& contact, float by_degree) const {
    return {1, rank_weight(rank), age_weight(view, contact), by_degree};
  }

  static void accumulate(Weighted& sum, const Weighted& left, const Weighted& right) {
    for (int i = 0; i < kWeights; ++i) sum[i] += left[i] * right[i];
  }

  uint32_t slot_of(int32_t node) const {
    uint32_t slot = static_cast<uint32_t>(node) * 0x9E3779B1u >> (32 - kSlotBits);
    while (slots_[slot] && nodes_[slots_[slot]] != node) slot = (slot + 1) % slots_.size();
    return slot;
  }

  const Reach& find(int32_t node) const { return reaches_[slots_[slot_of(node)]]; }

  Reach& entry(int32_t node) {
    uint16_t& index = slots_[slot_of(node)];
    if (!index) {
      index = ++used_;
      nodes_[index] = node;
      reaches_[index] = {};
    }
    return reaches_[index];
  }

  int32_t src_ = 0;
  double time_ = 0;
  std::array<float, kNodeFeatures + kStreamFeatures> own_features_{};
  // A small hash table from node to reach. Entry 0 stays empty, and answers for all the rest.
  uint16_t used_ = 0;
  std::array<uint16_t, 1 << kSlotBits> slots_{};
  std::array<int32_t, kMostReached + 1> nodes_{};
  std::array<Reach, kMostReached + 1> reaches_{};
};

}  // namespace dgnn::history
