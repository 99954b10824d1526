// How well each candidate suits a source, in the order of `MATCHES` in ops/ring.py.
#include "ops/ring_fresh.h"

namespace dgnn {
namespace {

constexpr int kHeads = 3;
constexpr int kProducts = kHeads + 10, kOfSource = 12, kOfCandidate = 14;
constexpr int kMatches = kProducts + kOfSource + kOfCandidate;
constexpr float kNever = kAges;  // the age of what has not happened

// The base-2 logarithm of x >= 1, within 0.005. A feature needs no more, and libm's is slow.
INLINE float rough_log2(float x) {
  const uint32_t bits = bits_as<uint32_t>(x);
  const float fraction = bits_as<float>((bits & 0x7FFFFF) | 0x3F800000) - 1;
  return static_cast<float>(int(bits >> 23) - 127) + fraction * (1.3466f - 0.3466f * fraction);
}

KERNEL inline float dot(const float* a, const float* b, int64_t width, Lanes lanes) {
  return lanes.sum<float>(width, [=](int64_t column) { return a[column] * b[column]; });
}

// What `ring_read` and `ring_attention` gave for each source.
struct Sources {
  const int64_t *nodes, *ids, *codes;
  const float *mixed, *weights;
  const Time* times;
};

// What the candidates of one source share.
struct Shared {
  int64_t visible;  // events of the batch
  float length, usual;
};

// A node's mails come from several batches, so their mean outlasts a ring that one basket fills.
KERNEL inline void mail_direction(const Mailbox& box, int64_t node, float* out, Lanes lanes) {
  const Ring ring = box.ring(node);
  lanes.each(box.width, [&](int64_t column) { out[column] = 0; });
  for (int64_t place = 0; place < ring.filled; ++place) {
    const float* const mail = box.at<float>(node, ring.slot(place));
    lanes.each(box.width, [&](int64_t column) { out[column] += mail[column]; });
  }
  const float scale = 1 / (sqrtf(dot(out, out, box.width, lanes)) + 1e-3f);
  lanes.each(box.width, [&](int64_t column) { out[column] *= scale; });
}

KERNEL inline void products(const float* vectors, const Mailbox& box, const float* mixed,
                            const float* taste, float length, int64_t source, int64_t candidate,
                            float* out, Lanes lanes) {
  const int64_t width = box.width;
  const float *const own = vectors + source * width, *const other = vectors + candidate * width;
  float found[kProducts];
  for (int head = 0; head < kHeads; ++head)
    found[head] = dot(mixed + head * width, other, width, lanes);
  const float per_length = 1 / (length + 1e-3f);
  const float other_length = sqrtf(dot(other, other, width, lanes));
  found[kHeads] = dot(own, other, width, lanes);
  found[kHeads + 1] = length, found[kHeads + 2] = other_length;
  found[kHeads + 3] = found[0] * per_length / (other_length + 1e-3f);

  const Ring ring = box.ring(candidate);
  float total = 0, most = 0, newest = 0, with_own = 0, with_taste = 0;
  for (int64_t place = 0; place < ring.filled; ++place) {
    const float* const mail = box.at<float>(candidate, ring.slot(place));
    const float product = dot(mixed, mail, width, lanes) * per_length;
    total += product, most = place ? larger(most, product) : product;
    newest = place ? newest : product;
    with_own += dot(own, mail, width, lanes), with_taste += dot(taste, mail, width, lanes);
  }
  const float share = 1.f / larger<int64_t>(ring.filled, 1);
  found[kHeads + 4] = total * share, found[kHeads + 5] = most, found[kHeads + 6] = newest;
  found[kHeads + 7] = with_own * share, found[kHeads + 8] = with_taste * share;
  found[kHeads + 9] = dot(taste, other, width, lanes);
  if (!lanes.first()) return;
  for (int i = 0; i < kProducts; ++i) out[i] = found[i];
}

// Where the candidate stands in the source's ring, and how busy the source is.
KERNEL inline void in_source_ring(const Sources& sources, int64_t row, int64_t slots,
                                  int64_t candidate, float* out, Lanes lanes) {
  const int64_t *const ids = sources.ids + row * slots, *const codes = sources.codes + row * slots;
  const int64_t times = lanes.sum<int64_t>(slots, [=](int64_t i) { return ids[i] == candidate; });
  if (!lanes.first()) return;
  float attention = 0, sent = 0, rank = 0, age = kNever;
  for (int64_t place = slots - 1; times > 0 && place >= 0; --place) {
    if (ids[place] != candidate) continue;
    attention += sources.weights[row * kHeads * slots + place];
    sent += codes[place] & 1, rank = 1.f / (1 + place), age = codes[place] >> 1;
  }
  out[0] = sqrtf(attention), out[1] = rough_log2(1 + sent), out[2] = rough_log2(1 + times - sent);
  out[3] = rank, out[4] = age;
  for (int mark = 0; mark < 3; ++mark) {
    const int64_t place = (1 << 2 * mark) - 1;
    out[5 + mark] = place < slots && ids[place] >= 0 ? codes[place] >> 1 : kNever;
  }
  out[8] = slots > 0 ? codes[0] & 1 : 0;
}

// How busy the candidate is, and where the source stands in its ring.
KERNEL inline void in_candidate_ring(const FreshRings& fresh, int64_t source, int64_t candidate,
                                     Time now, int64_t visible, float* out, Lanes lanes) {
  const int64_t slots = fresh.rings.slots;
  const int64_t unobserved = fresh.fresh(candidate, visible, lanes);
  if (!lanes.first()) return;
  const auto age = [&](const Entry& entry) {
    return smaller(rough_log2(fresh.age(entry.time, now)), +kNever);
  };
  for (int i = 0; i < 7; ++i) out[i] = kNever;
  float received = 0, met = 0, rank = 0, met_age = kNever;
  int marks = 0;
  const int64_t filled =
      fresh.each(candidate, visible, unobserved, [&](int64_t place, const Entry& entry) {
        if ((place & (place + 1)) == 0 && marks < 6) out[marks++] = age(entry);
        if (!entry.sent && received == 0) out[6] = age(entry);
        received += !entry.sent;
        if (entry.partner == source && fresh.live(entry) == source && met++ == 0)
          rank = 1.f / (1 + place), met_age = age(entry);
      });
  out[7] = received / larger<int64_t>(filled, 1),
  out[8] = float(filled) / larger<int64_t>(slots, 1);
  out[9] = rough_log2(1.f + larger<int64_t>(fresh.counts[candidate], 0) + unobserved);
  out[10] = rough_log2(1 + met), out[11] = rank, out[12] = met_age, out[13] = source == candidate;
}

Tensor ring_match(Tensor neighbors, Tensor neighbor_time, Tensor count, Tensor deleted_at,
                  Tensor sent, Tensor src, Tensor dst, Tensor t, double unit, Tensor vectors,
                  Tensor mail, Tensor mail_count, Tensor usual_vector, Tensor newest, Tensor nodes,
                  Tensor time, Tensor ids, Tensor codes, Tensor mixed, Tensor weights,
                  Tensor candidates, std::optional<Tensor> source_rows) {
  const Launch run("ring_match", vectors);
  const FreshRings fresh(run, neighbors, neighbor_time, count, deleted_at, sent, src, dst, t, unit);
  const Mailbox box(run, mail, mail_count);
  const int64_t slots = fresh.rings.slots;
  run.state(vectors, "vectors", {fresh.rings.nodes, box.width}, ScalarType::Float);
  run.require(box.nodes == fresh.rings.nodes, "mail must have a row for each node");
  usual_vector = run.values(usual_vector, "usual_vector", {box.width});
  newest = run.input(newest, "newest", {}, neighbor_time.scalar_type());
  nodes = run.indices(nodes, "nodes", {kAny});
  const int64_t rows = nodes.size(0);
  time = run.input(time, "time", {rows}, neighbor_time.scalar_type());
  ids = run.indices(ids, "ids", {rows, slots});
  codes = run.indices(codes, "codes", {rows, slots});
  mixed = run.values(mixed, "mixed", {rows, kHeads, box.width});
  weights = run.values(weights, "weights", {rows, kHeads, slots});
  candidates = run.indices(candidates, "candidates", {source_rows ? kAny : rows, kAny});
  const int64_t queries = candidates.size(0), columns = candidates.size(1);
  if (source_rows) {
    source_rows = run.indices(*source_rows, "source_rows", {queries});
    run.check_range(*source_rows, rows, "source_rows");
  }
  run.check_range(nodes, box.nodes, "nodes");
  run.check_range(candidates, box.nodes, "candidates");

  Tensor matches = run.empty({queries, columns, kMatches});
  const Sources sources{data<int64_t>(nodes), data<int64_t>(ids),   data<int64_t>(codes),
                        data<float>(mixed),   data<float>(weights), data<Time>(time)};
  const int64_t *const asked = data<int64_t>(candidates), *const row_of =
                                                              data<int64_t>(source_rows);
  const float *const table = data<float>(vectors), *const centre = data<float>(usual_vector);
  const Time* const observed_at = data<Time>(newest);
  float* const out = data<float>(matches);
  const int64_t pairs = queries * columns;
  const Buffer<float> buffer = run.buffer<float>(rows * box.width);
  float* const tastes = buffer.data;
  const Buffer<Shared> shared_buffer = run.buffer<Shared>(rows);
  Shared* const shared = shared_buffer.data;
  run.rows<float>(rows, box.slots * box.width, [=] KERNEL(int64_t row, Lanes lanes) {
    const float* const embedding = sources.mixed + row * kHeads * box.width;
    const Shared own{fresh.before(sources.times[row]),
                     sqrtf(dot(embedding, embedding, box.width, lanes)),
                     dot(embedding, centre, box.width, lanes)};
    if (lanes.first()) shared[row] = own;
    mail_direction(box, sources.nodes[row], tastes + row * box.width, lanes);
  });
  run.rows<float>(pairs, 16 * box.width, [=] KERNEL(int64_t pair, Lanes lanes) {
    const int64_t next = asked[smaller(pair + 3, pairs - 1)];
    lanes.prefetch(table + next * box.width, box.width * sizeof(float));
    lanes.prefetch(box.at<float>(next, 0), box.ring(next).filled * box.width * sizeof(float));
    lanes.prefetch(box.count + asked[smaller(pair + 6, pairs - 1)], 1);
    fresh.prefetch(next, lanes);
    const int64_t query = pair / columns, row = row_of ? row_of[query] : query;
    const int64_t source = sources.nodes[row], candidate = asked[pair];
    float* const found = out + pair * kMatches;
    products(table, box, sources.mixed + row * kHeads * box.width, tastes + row * box.width,
             shared[row].length, source, candidate, found, lanes);
    in_source_ring(sources, row, slots, candidate, found + kProducts, lanes);
    const Time now = sources.times[row];
    const int64_t visible = shared[row].visible;
    in_candidate_ring(fresh, source, candidate, now, visible, found + kProducts + kOfSource, lanes);
    if (!lanes.first()) return;
    float* const rest = found + kProducts + kOfSource - 3;
    rest[0] = shared[row].usual,
    rest[1] = rough_log2(1.f + larger<int64_t>(fresh.counts[source], 0));
    rest[2] = rough_log2(fresh.age(visible ? fresh.times[visible - 1] : *observed_at, now));
  });
  return matches;
}

}  // namespace

DGNN_OP(ring_match,
        "(Tensor neighbors, Tensor neighbor_time, Tensor count, Tensor deleted_at, Tensor sent, "
        "Tensor src, Tensor dst, Tensor t, float unit, Tensor vectors, Tensor mail, "
        "Tensor mail_count, Tensor usual_vector, Tensor newest, Tensor nodes, Tensor time, Tensor "
        "ids, Tensor codes, Tensor mixed, "
        "Tensor weights, Tensor candidates, Tensor? source_rows) -> Tensor")

}  // namespace dgnn
