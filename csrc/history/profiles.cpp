// What each node's edge features have been like, and how well two nodes' profiles match.
#include <algorithm>
#include <cmath>

#include "cpu/launch.h"

namespace dgnn::history {
namespace {

// A node's vectors. A lead is what its senders had last sent, or received, when they came to it.
enum Part {
  kLastSent,
  kLastReceived,
  kUsualSent,
  kUsualReceived,
  kLeadSent,
  kLeadReceived,
  kParts
};
enum Count { kSent, kReceived, kCounts };
enum Version { kLatest, kBefore, kVersions };
enum Stamp { kChanged, kDeleted, kStamps };

constexpr float kAveragingRate = 0.05f;
// Of the source and of the candidate.
constexpr Part kMatches[][2] = {{kLastSent, kLeadSent},
                                {kLastReceived, kLeadReceived},
                                {kLastSent, kUsualReceived},
                                {kUsualSent, kUsualReceived}};
constexpr Part kShownOfCandidate[] = {kLeadSent, kUsualReceived, kLastReceived};

// A node keeps its row as it was before its newest time, for queries at that very time.
class Profiles {
 public:
  Profiles(float* rows, double* stamps, int64_t dim) : rows_(rows), stamps_(stamps), dim_(dim) {}

  int64_t row_size() const { return kParts * dim_ + kCounts; }
  int64_t output_size() const {
    return 2 * std::size(kMatches) + (1 + std::size(kShownOfCandidate)) * dim_;
  }

  void send(int64_t src, int64_t dst, double time, const float* features) {
    if (float* sender = edit(src, time)) {
      std::copy_n(features, dim_, sender + kLastSent * dim_);
      average(sender, kUsualSent, features, next_rate(sender, kSent));
    }
    if (float* receiver = edit(dst, time)) {
      const float rate = next_rate(receiver, kReceived);
      const float* sender = before(src, time);
      std::copy_n(features, dim_, receiver + kLastReceived * dim_);
      average(receiver, kUsualReceived, features, rate);
      average(receiver, kLeadSent, sender + kLastSent * dim_, rate);
      average(receiver, kLeadReceived, sender + kLastReceived * dim_, rate);
    }
  }

  void remove(int64_t node, double time) {
    if (float* row = edit(node, time)) std::fill_n(row, row_size(), 0.f);
    stamps_[node * kStamps + kDeleted] = time;
  }

  void write(int64_t src, int64_t dst, double time, float* out) const {
    const float *source = before(src, time), *candidate = before(dst, time);
    for (const auto& [of_source, of_candidate] : kMatches) {
      float product = 0, distance = 0;
      for (int64_t i = 0; i < dim_; ++i) {
        const float left = source[of_source * dim_ + i], right = candidate[of_candidate * dim_ + i];
        product += left * right;
        distance += (left - right) * (left - right);
      }
      *out++ = std::asinh(product);
      *out++ = std::log1p(distance);
    }
    out = std::copy_n(source + kLastSent * dim_, dim_, out);
    for (const Part part : kShownOfCandidate) out = std::copy_n(candidate + part * dim_, dim_, out);
  }

 private:
  float* row(int64_t node, Version version) const {
    return rows_ + (node * kVersions + version) * row_size();
  }

  const float* before(int64_t node, double time) const {
    return row(node, stamps_[node * kStamps + kChanged] < time ? kLatest : kBefore);
  }

  // Null for a node deleted at this time, since a deletion acts after the events of its time.
  float* edit(int64_t node, double time) {
    double* stamps = stamps_ + node * kStamps;
    if (stamps[kChanged] < time) std::copy_n(row(node, kLatest), row_size(), row(node, kBefore));
    stamps[kChanged] = time;
    return stamps[kDeleted] == time ? nullptr : row(node, kLatest);
  }

  float next_rate(float* row, Count count) const {
    return std::max(kAveragingRate, 1 / ++row[kParts * dim_ + count]);
  }

  void average(float* row, Part part, const float* values, float rate) const {
    float* mean = row + part * dim_;
    for (int64_t i = 0; i < dim_; ++i) mean[i] += rate * (values[i] - mean[i]);
  }

  float* rows_;
  double* stamps_;
  int64_t dim_;
};

Profiles profiles_of(const Call& call, const Tensor& rows, const Tensor& stamps) {
  call.state(rows, "rows", {kAny, kVersions, kAny}, ScalarType::Float);
  call.state(stamps, "stamps", {rows.size(0), kStamps}, ScalarType::Double);
  const Profiles profiles(data<float>(rows), data<double>(stamps), rows.size(2) / kParts);
  call.require(profiles.row_size() == rows.size(2), "these rows are not edge profiles");
  return profiles;
}

Tensor checked_nodes(const Call& call, const Tensor& nodes, Shape shape, const Tensor& rows) {
  const Tensor wide = call.indices(nodes, "nodes", shape);
  const int64_t *first = data<int64_t>(wide), count = rows.size(0);
  const auto known = [count](int64_t node) { return node >= 0 && node < count; };
  call.require(std::all_of(first, first + wide.numel(), known), "a node is out of range");
  return wide;
}

Tensor advance(Tensor rows, Tensor stamps, Tensor src, Tensor dst, Tensor time, Tensor features,
               Tensor query_src, Tensor query_dst, Tensor query_time, bool undirected) {
  const Launch call("edge_profiles_advance", rows);
  Profiles profiles = profiles_of(call, rows, stamps);
  time = call.input(time, "time", {kAny}, ScalarType::Double);
  query_time = call.input(query_time, "query_time", {kAny}, ScalarType::Double);
  call.check_finite(time, "time");
  call.check_finite(query_time, "query_time");
  const int64_t events = time.size(0), queries = query_time.size(0), dim = rows.size(2) / kParts;
  features = call.values(features, "features", {events, dim});
  src = checked_nodes(call, src, {events}, rows);
  dst = checked_nodes(call, dst, {events}, rows);
  query_src = checked_nodes(call, query_src, {queries}, rows);
  query_dst = checked_nodes(call, query_dst, {queries, kAny}, rows);
  const int64_t width = query_dst.size(1);
  const Tensor output = call.empty({queries, width, profiles.output_size()});

  const int64_t *from = data<int64_t>(src), *to = data<int64_t>(dst);
  const int64_t *sources = data<int64_t>(query_src), *candidates = data<int64_t>(query_dst);
  const double *times = data<double>(time), *asked = data<double>(query_time);
  const float* values = data<float>(features);
  float* out = data<float>(output);
  for (int64_t event = 0, query = 0; event < events || query < queries;) {
    if (query < queries && (event == events || asked[query] <= times[event])) {
      for (int64_t at = query * width; at < (query + 1) * width; ++at) {
        profiles.write(sources[query], candidates[at], asked[query],
                       out + at * profiles.output_size());
      }
      ++query;
    } else {
      profiles.send(from[event], to[event], times[event], values + event * dim);
      if (undirected) profiles.send(to[event], from[event], times[event], values + event * dim);
      ++event;
    }
  }
  return output;
}

void remove(Tensor rows, Tensor stamps, Tensor nodes, double time) {
  const Call call("edge_profiles_delete", rows);
  Profiles profiles = profiles_of(call, rows, stamps);
  nodes = checked_nodes(call, nodes, {kAny}, rows);
  call.require(!std::isnan(time), "time is not a finite number");
  for (int64_t at = 0; at < nodes.size(0); ++at) profiles.remove(data<int64_t>(nodes)[at], time);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(dgnn_fast, m) {
  m.def(
      "edge_profiles_advance(Tensor(a!) rows, Tensor(b!) stamps, Tensor src, Tensor dst, "
      "Tensor time, Tensor features, Tensor query_src, Tensor query_dst, Tensor query_time, "
      "bool undirected) -> Tensor");
  m.def("edge_profiles_delete(Tensor(a!) rows, Tensor(b!) stamps, Tensor nodes, float time) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(dgnn_fast, CPU, m) {
  m.impl("edge_profiles_advance", TORCH_BOX(&advance));
  m.impl("edge_profiles_delete", TORCH_BOX(&remove));
}

}  // namespace dgnn::history
