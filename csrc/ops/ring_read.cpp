#include "ops/ring_fresh.h"

namespace dgnn {
namespace {

std::tuple<Tensor, Tensor, Tensor> ring_read(Tensor neighbors, Tensor neighbor_time, Tensor count,
                                             Tensor deleted_at, Tensor sent, Tensor src, Tensor dst,
                                             Tensor t, double unit, Tensor nodes, Tensor time,
                                             bool by_row) {
  const Launch run("ring_read", neighbors);
  const FreshRings fresh(run, neighbors, neighbor_time, count, deleted_at, sent, src, dst, t, unit);
  nodes = run.indices(nodes, "nodes", {by_row ? fresh.events : kAny});
  const int64_t rows = nodes.size(0), slots = fresh.rings.slots;
  time = run.input(time, "time", {rows}, neighbor_time.scalar_type());
  run.check_range(nodes, fresh.rings.nodes, "nodes");

  Tensor partners = run.empty({rows, slots}), codes = run.empty({rows, slots});
  Tensor latest = run.empty({rows, 2});
  int64_t *const ids = data<int64_t>(partners), *const code_of = data<int64_t>(codes);
  int64_t* const events = data<int64_t>(latest);
  const int64_t* const owners = data<int64_t>(nodes);
  const Time* const now = data<Time>(time);
  run.rows<float>(rows, 16 * slots + fresh.events, [=] KERNEL(int64_t row, Lanes lanes) {
    const int64_t node = owners[row], base = row * slots;
    fresh.prefetch(owners[smaller(row + 5, rows - 1)], lanes);
    fresh.rings.prefetch_deletions(owners[smaller(row + 2, rows - 1)]);
    const int64_t visible = by_row ? row : fresh.before(now[row]);
    const int64_t unobserved = fresh.fresh(node, visible, lanes);
    if (!lanes.first()) return;
    int64_t last_sent = kNoKey, last_received = kNoKey;
    int64_t place = fresh.each(node, visible, unobserved, [&](int64_t at, const Entry& entry) {
      ids[base + at] = fresh.live(entry);
      code_of[base + at] = fresh.code(entry, now[row]);
      last_sent = larger(last_sent, entry.sent ? entry.event : kNoKey);
      last_received = larger(last_received, entry.sent ? kNoKey : entry.event);
    });
    for (; place < slots; ++place) ids[base + place] = kNoKey, code_of[base + place] = 0;
    events[2 * row] = last_sent, events[2 * row + 1] = last_received;
  });
  return {partners, codes, latest};
}

}  // namespace

DGNN_OP(ring_read,
        "(Tensor neighbors, Tensor neighbor_time, Tensor count, Tensor deleted_at, Tensor sent, "
        "Tensor src, Tensor dst, Tensor t, float unit, Tensor nodes, Tensor time, bool by_row) -> "
        "(Tensor, Tensor, Tensor)")

}  // namespace dgnn
