#include "ops/rings.h"

namespace dgnn {
namespace {

template <typename T>
void push(const Launch& run, const Groups& groups, Mailbox box, Time* stamps, const T* values,
          const Time* times) {
  const GroupTable table = groups.table;
  run.groups<T>(groups, box.width, [=] KERNEL(Group group, Lanes lanes) {
    box.prefetch_for_writing<T>(stamps, table, group);
    const Ring ring = advance(box.count + group.key, box.slots, group.size, lanes);
    // Mails that this same call would overwrite are never written.
    for (int64_t place = 0; place < smaller(group.size, box.slots); ++place) {
      const int64_t row = group.members[group.size - 1 - place], slot = ring.slot(place);
      T* const mail = box.at<T>(group.key, slot);
      lanes.each(box.width,
                 [&](int64_t column) { mail[column] = values[row * box.width + column]; });
      if (lanes.first()) stamps[group.key * box.slots + slot] = times[row];
    }
  });
}

template <typename T>
void read(const Launch& run, Mailbox box, int64_t rows, const int64_t* nodes, const T* positions,
          T* mails, bool* mask) {
  run.rows<T>(rows, box.slots * box.width, [=] KERNEL(int64_t row, Lanes lanes) {
    const Ring ring = box.ring(nodes[row]);
    const int64_t width = box.width;
    T* const out = mails + row * box.slots * width;
    for (int64_t place = 0; place < ring.filled; ++place) {
      const T* const mail = box.at<T>(nodes[row], ring.slot(place));
      const int64_t base = place * width;
      if (positions) {
        lanes.each(width, [&](int64_t column) {
          out[base + column] = T(Sum<T>(mail[column]) + Sum<T>(positions[base + column]));
        });
      } else {
        lanes.each(width, [&](int64_t column) { out[base + column] = mail[column]; });
      }
    }
    T* const empty = out + ring.filled * width;
    lanes.each((box.slots - ring.filled) * width, [&](int64_t i) { empty[i] = T(0); });
    lanes.few(box.slots,
              [&](int64_t place) { mask[row * box.slots + place] = place < ring.filled; });
  });
}

void mailbox_push(Tensor mail, Tensor mail_time, Tensor count, Tensor nodes, Tensor values,
                  Tensor t) {
  const Launch run("mailbox_push", mail);
  const Mailbox box(run, mail, count);
  run.clock(mail_time, "mail_time", {box.nodes, box.slots});
  nodes = run.indices(nodes, "nodes", {kAny});
  const int64_t rows = nodes.size(0);
  values = run.values(values, "values", {rows, box.width});
  t = run.input(t, "t", {rows}, mail_time.scalar_type());
  run.check_finite(t, "t");
  run.check_range(nodes, box.nodes, "nodes");

  const Groups groups = run.group_by(data<int64_t>(nodes), rows, box.nodes);
  run.dispatch([&](auto type) {
    using T = decltype(type);
    push(run, groups, box, data<Time>(mail_time), data<T>(values), data<Time>(t));
  });
}

std::tuple<Tensor, Tensor> mailbox_read(Tensor mail, Tensor count, Tensor nodes,
                                        std::optional<Tensor> positions) {
  const Launch run("mailbox_read", mail);
  const Mailbox box(run, mail, count);
  nodes = run.indices(nodes, "nodes", {kAny});
  positions = run.values(positions, "positions", {box.slots, box.width});
  run.check_range(nodes, box.nodes, "nodes");

  const int64_t rows = nodes.size(0);
  Tensor mails = run.empty({rows, box.slots, box.width});
  Tensor mask = run.empty({rows, box.slots}, ScalarType::Bool);
  run.dispatch([&](auto type) {
    using T = decltype(type);
    read(run, box, rows, data<int64_t>(nodes), data<T>(positions), data<T>(mails),
         data<bool>(mask));
  });
  return {mails, mask};
}

}  // namespace

DGNN_OP(mailbox_push,
        "(Tensor(a!) mail, Tensor(b!) mail_time, Tensor(c!) count, Tensor nodes, Tensor values, "
        "Tensor t) -> ()")
DGNN_OP(mailbox_read,
        "(Tensor mail, Tensor count, Tensor nodes, Tensor? positions) -> (Tensor, Tensor)")

}  // namespace dgnn
