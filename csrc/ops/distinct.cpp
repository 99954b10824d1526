#include "core/device.h"

namespace dgnn {
namespace {

// Unless it is trimmed, which needs the count on the host, the result is padded with ids[0].
std::tuple<Tensor, Tensor> distinct(Tensor ids, int64_t bound, bool trim) {
  const Launch run("distinct", ids);
  ids = run.indices(ids, "ids", {kAny});
  run.require(bound >= 0, "bound must not be negative");
  run.check_range(ids, bound, "ids");

  const int64_t items = ids.size(0);
  const int64_t* const given = data<int64_t>(ids);
  const Groups groups = run.group_by(given, items, bound);
  const int64_t length = trim && Launch::kOnHost ? groups.capacity : items;
  Tensor found = run.empty({length}, ScalarType::Long), rows = run.empty({items}, ScalarType::Long);
  if (run.may_skip_kernels()) {  // After a bad index, the ops that take these nodes must refuse
                                 // them too.
    run.fill_bytes(found, 0x7F);
    run.fill_bytes(rows, 0);
  }

  int64_t *const keys = data<int64_t>(found), *const row_of = data<int64_t>(rows);
  const GroupTable table = groups.table;
  run.items(length, [=]
            KERNEL(int64_t row) { keys[row] = row < *table.count ? table.keys[row] : given[0]; });
  run.groups<int64_t>(groups, 1, [=] KERNEL(Group group, Lanes lanes) {
    lanes.few(group.size, [&](int64_t member) { row_of[group.members[member]] = group.index; });
  });
  return {found, rows};
}

}  // namespace

DGNN_OP(distinct, "(Tensor ids, SymInt bound, bool trim) -> (Tensor, Tensor)")

}  // namespace dgnn
