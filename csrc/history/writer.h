// Events and deletions, applied one at a time in order.
#pragma once

#include "state.h"

namespace dgnn::history {

// The most rows that one event or deletion can save; ops/pair_history.py reserves as many.
constexpr int64_t kSavedRowsPerChange = 4;

class Writer {
 public:
  // Only `final_time`, the call's last, can be asked about again, so only its changes are saved.
  Writer(State& state, double final_time)
      : state_(state), header_(state.header), final_time_(final_time) {}

  // Starts to load the rows of an event that comes later.
  void prefetch(int32_t src, int32_t dst) const {
    for (const auto& [id, other] : {std::pair(src, dst), std::pair(dst, src)}) {
      state_.pairs.prefetch(state_.key(id, other));
      state_.prefetch(id, kNodePartners);
    }
  }

  // Once those have come, the rows that they lead to.
  void prefetch_linked(int32_t src, int32_t dst) const {
    state_.pairs.prefetch_first(state_.key(src, dst));
    state_.pairs.prefetch_first(state_.key(dst, src));
    if (const int64_t previous = state_.nodes[src].last_destination) {
      const Node& node = state_.nodes[previous - 1];
      prefetch_line(&node);
      for (int place = 0; place < kFollowers; place += 4) {
        prefetch_line(node.followers.items + place);
      }
    }
  }

  void add_event(int32_t src, int32_t dst, double time) {
    move_to(time);
    const Moment now{time, ++header_.events};
    const View view = View::latest(state_);
    const Record forward = view.pair(src, dst), backward = view.pair(dst, src);
    const bool is_new = !forward.count && !backward.count;

    header_.stream.add(now, header_.time_scales);
    Record& record = edit_pair(src, dst);
    record = forward;
    record.add(now, header_.time_scales);
    if (is_new) introduce(src, dst, time);
    meet(src, dst, time, is_new);
    if (src != dst) meet(dst, src, time, is_new);
    send(src, dst, now);
    if (header_.undirected && src != dst) send(dst, src, now);

    // A deletion acts after all the events of its time, also those that arrive later.
    if (forward.deleted_at(time) || backward.deleted_at(time)) delete_edge(src, dst, time);
    for (const int32_t id : {src, dst}) {
      if (state_.nodes[id].forgotten_until() == time) delete_node(id, time);
    }
  }

  void delete_edge(int32_t src, int32_t dst, double time) {
    move_to(time);
    const View view = View::latest(state_);
    const bool has_backward = view.pair(dst, src).count;
    const bool had_met = has_backward || view.pair(src, dst).count;
    const Record deleted{{time, 1}, 0, {}};
    if (has_backward) edit_pair(dst, src) = deleted;
    edit_pair(src, dst) = deleted;
    part(src, dst, had_met);
    if (src != dst) part(dst, src, had_met);
  }

  void delete_node(int32_t id, double time) {
    move_to(time);
    Node& node = edit_node(id);
    const int32_t saved = node.saved;
    node = {};
    node.saved = saved;
    node.was_deleted = header_.any_node_deleted = 1;
    node.deletion_time = time;
  }

 private:
  static constexpr float kAveragingRate = 0.1f;
  static constexpr double kLongestIdle = 1e6;  // Also stands for a node never seen.

  void move_to(double time) {
    if (!header_.changes++ || time > header_.newest) {
      header_.newest = time;
      header_.saved_nodes = 0;
      header_.saved_events = header_.events;
      header_.saved_stream = header_.stream;
      state_.saved_pairs.clear();
    }
  }

  bool saving() const { return header_.newest == final_time_; }

  Node& edit_node(int32_t id) {
    Node& node = state_.nodes[id];
    if (saving() && !state_.saved_node(id)) {
      Node& copy = state_.saved_nodes[header_.saved_nodes];
      copy = node;
      copy.saved = id;
      node.saved = static_cast<int32_t>(header_.saved_nodes++);
    }
    return node;
  }

  void save_pair(uint64_t key, const Record& record) {
    if (!state_.saved_pairs.find(key)) state_.saved_pairs.use(key, INT32_MAX) = record;
  }

  Record& edit_pair(int32_t src, int32_t dst) {
    const uint64_t key = state_.key(src, dst);
    if (saving()) {
      const Record* record = state_.pairs.find(key);
      save_pair(key, record ? *record : Record{});
      if (!record && state_.pairs.size() >= header_.max_pairs) {
        save_pair(state_.pairs.stalest().key, state_.pairs.stalest().record);
      }
    }
    return state_.pairs.use(key, header_.max_pairs);
  }

  Profile profile(const Node& node, double time) const {
    double idle = kLongestIdle;
    for (const Record* record : {&node.sent, &node.received}) {
      if (!record->count) continue;
      idle = std::min(idle, record->age(time) * kAgeUnitsPerScale / header_.time_scales[0]);
    }
    return {std::log1p(static_cast<float>(idle)), std::log1p(static_cast<float>(node.degree))};
  }

  void introduce(int32_t src, int32_t dst, double time) {
    const auto add_partner = [](Node& node, Profile partner) {
      const float rate = std::max(kAveragingRate, 1.f / static_cast<float>(++node.degree));
      node.taste.idle += rate * (partner.idle - node.taste.idle);
      node.taste.degree += rate * (partner.degree - node.taste.degree);
    };
    const Profile source = profile(state_.nodes[src], time);
    add_partner(edit_node(src), profile(state_.nodes[dst], time));
    if (src != dst) add_partner(edit_node(dst), source);
  }

  void meet(int32_t id, int32_t partner, double time, bool is_new) {
    Node& node = edit_node(id);
    node.novelty += (node.seen() ? kAveragingRate : 1) * (is_new - node.novelty);
    if (node.novelty < 1e-6f) node.novelty = 0;
    if (!node.seen()) node.first_time = time;
    node.partners.meet(partner, time, state_.nodes[partner].forgotten_until());
  }

  void part(int32_t id, int32_t partner, bool had_met) {
    Node& node = edit_node(id);
    node.degree -= had_met && node.degree;
    node.partners.remove(partner);
    if (node.last_destination == partner + 1) node.last_destination = 0;
  }

  void send(int32_t src, int32_t dst, Moment now) {
    Node& sender = edit_node(src);
    if (sender.last_destination) {
      const auto previous = static_cast<int32_t>(sender.last_destination - 1);
      if (sender.sent.last.time > state_.nodes[previous].forgotten_until()) {
        edit_node(previous).followers.meet(dst, now.time, state_.nodes[dst].forgotten_until());
      }
    }
    sender.last_destination = dst + 1;
    sender.sent.add(now, header_.time_scales);
    edit_node(dst).received.add(now, header_.time_scales);
  }

  State& state_;
  Header& header_;
  double final_time_;
};

}  // namespace dgnn::history
