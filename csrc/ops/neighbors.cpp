#include "ops/rings.h"

namespace dgnn {
namespace {

void neighbors_push(Tensor neighbors, Tensor neighbor_time, Tensor count, Tensor src, Tensor dst,
                    Tensor t) {
  const Launch run("neighbors_push", neighbors);
  run.state(neighbors, "neighbors", {kAny, kAny}, ScalarType::Long);
  const int64_t nodes = neighbors.size(0), slots = neighbors.size(1);
  run.clock(neighbor_time, "neighbor_time", {nodes, slots});
  run.state(count, "count", {nodes}, ScalarType::Long);
  src = run.indices(src, "src", {kAny});
  dst = run.indices(dst, "dst", {src.size(0)});
  t = run.input(t, "t", {src.size(0)}, neighbor_time.scalar_type());
  run.check_finite(t, "t");

  const Ends ends{data<int64_t>(src), data<int64_t>(dst)};
  int64_t *const ids = data<int64_t>(neighbors), *const counts = data<int64_t>(count);
  Time* const stamps = data<Time>(neighbor_time);
  const Time* const times = data<Time>(t);
  const Groups groups = group_ends(run, src, dst, nodes);
  const GroupTable table = groups.table;
  run.groups<int64_t>(groups, 2, [=] KERNEL(Group group, Lanes lanes) {
    const int64_t soon = entry_soon_written(counts, slots, table, group);
    lanes.prefetch(ids + soon, 1), lanes.prefetch(stamps + soon, 1);
    const Ring ring = advance(counts + group.key, slots, group.size, lanes);
    lanes.few(smaller(group.size, slots), [&](int64_t place) {
      const int64_t item = group.members[group.size - 1 - place];
      const int64_t entry = group.key * slots + ring.slot(place);
      ids[entry] = ends.other(item);
      stamps[entry] = times[item / 2];
    });
  });
}

std::tuple<Tensor, Tensor> neighbors_read(Tensor neighbors, Tensor neighbor_time, Tensor count,
                                          Tensor deleted_at, Tensor nodes) {
  const Launch run("neighbors_read", neighbors);
  const Neighbors rings(run, neighbors, neighbor_time, deleted_at);
  run.state(count, "count", {rings.nodes}, ScalarType::Long);
  nodes = run.indices(nodes, "nodes", {kAny});
  run.check_range(nodes, rings.nodes, "nodes");

  const int64_t rows = nodes.size(0), slots = rings.slots;
  Tensor found = run.empty({rows, slots});
  Tensor found_time = run.empty({rows, slots}, neighbor_time.scalar_type());
  const int64_t *const owners = data<int64_t>(nodes), *const counts = data<int64_t>(count);
  int64_t* const ids = data<int64_t>(found);
  Time* const times = data<Time>(found_time);
  run.rows<int64_t>(rows, 4 * slots, [=] KERNEL(int64_t row, Lanes lanes) {
    const int64_t node = owners[row];
    const Ring ring(slots, counts[node]);
    lanes.few(slots, [&](int64_t place) {
      const int64_t slot = ring.slot(place), id = rings.live(node, slot);
      ids[row * slots + place] = id;
      times[row * slots + place] = id == kNoKey ? 0 : rings.times[node * slots + slot];
    });
  });
  run.check_range(ids, rows * slots, rings.nodes, "neighbors", kNoKey);
  return {found, found_time};
}

void neighbors_delete_edges(Tensor neighbors, Tensor src, Tensor dst) {
  const Launch run("neighbors_delete_edges", neighbors);
  run.state(neighbors, "neighbors", {kAny, kAny}, ScalarType::Long);
  const int64_t nodes = neighbors.size(0), slots = neighbors.size(1);
  src = run.indices(src, "src", {kAny});
  dst = run.indices(dst, "dst", {src.size(0)});

  const Ends ends{data<int64_t>(src), data<int64_t>(dst)};
  int64_t* const ids = data<int64_t>(neighbors);
  const Groups groups = group_ends(run, src, dst, nodes);
  run.groups<int64_t>(groups, slots, [=] KERNEL(Group group, Lanes lanes) {
    lanes.few(slots, [&](int64_t slot) {
      int64_t& id = ids[group.key * slots + slot];
      for (int64_t member = 0; member < group.size; ++member) {
        if (id == ends.other(group.members[member])) id = kNoKey;
      }
    });
  });
}

void neighbors_delete_nodes(Tensor neighbors, Tensor deleted_at, Tensor nodes, Tensor t) {
  const Launch run("neighbors_delete_nodes", neighbors);
  run.state(neighbors, "neighbors", {kAny, kAny}, ScalarType::Long);
  const int64_t num_nodes = neighbors.size(0), slots = neighbors.size(1);
  run.clock(deleted_at, "deleted_at", {num_nodes});
  nodes = run.indices(nodes, "nodes", {kAny});
  t = run.input(t, "t", {nodes.size(0)}, deleted_at.scalar_type());
  run.check_finite(t, "t", /*allow_infinite=*/true);
  run.check_range(nodes, num_nodes, "nodes");

  int64_t* const ids = data<int64_t>(neighbors);
  Time* const stamps = data<Time>(deleted_at);
  const Time* const times = data<Time>(t);
  const Groups groups = run.group_by(data<int64_t>(nodes), nodes.size(0), num_nodes);
  run.groups<int64_t>(groups, slots, [=] KERNEL(Group group, Lanes lanes) {
    lanes.few(slots, [&](int64_t slot) { ids[group.key * slots + slot] = kNoKey; });
    if (lanes.first()) stamps[group.key] = times[group.members[group.size - 1]];
  });
}

}  // namespace

DGNN_OP(neighbors_push,
        "(Tensor(a!) neighbors, Tensor(b!) neighbor_time, Tensor(c!) count, Tensor src, "
        "Tensor dst, Tensor t) -> ()")
DGNN_OP(neighbors_read,
        "(Tensor neighbors, Tensor neighbor_time, Tensor count, Tensor deleted_at, Tensor nodes) "
        "-> (Tensor, Tensor)")
DGNN_OP(neighbors_delete_edges, "(Tensor(a!) neighbors, Tensor src, Tensor dst) -> ()")
DGNN_OP(neighbors_delete_nodes,
        "(Tensor(a!) neighbors, Tensor(b!) deleted_at, Tensor nodes, Tensor t) -> ()")

}  // namespace dgnn
