// Reads and writes whole rows by index. On CUDA torch's own would stop the device at a bad index,
// add gradients with atomics, and let any one of a repeated index's writes win.
#include "core/device.h"

namespace dgnn {
namespace {

// Calls `body(T{})` with a type as large as the table's, since copying needs no more.
template <typename Body>
void dispatch_by_size(const Call& call, const Tensor& table, const Body& body) {
  switch (table.element_size()) {
    case 1:
      return body(uint8_t{});
    case 2:
      return body(uint16_t{});
    case 4:
      return body(float{});
    default:
      call.require(table.element_size() == 8, "table must not have dtype ", call.dtype());
      return body(int64_t{});
  }
}

template <typename T>
void gather(const Launch& run, const T* table, int64_t width, int64_t rows, const int64_t* index,
            T* out) {
  run.rows<T>(rows, width, [=] KERNEL(int64_t row, Lanes lanes) {
    const T* const from = table + index[row] * width;
    lanes.each(width, [&](int64_t column) { out[row * width + column] = from[column]; });
  });
}

template <typename T>
void scatter(const Launch& run, const Groups& groups, const T* values, int64_t width, T* table) {
  run.groups<T>(groups, width, [=] KERNEL(Group group, Lanes lanes) {
    const T* const last = values + group.members[group.size - 1] * width;
    lanes.each(width, [&](int64_t column) { table[group.key * width + column] = last[column]; });
  });
}

template <typename T>
void add_up(const Launch& run, const T* grad, int64_t width, int64_t rows, const int64_t* index,
            int64_t table_rows, T* sums) {
  const Buffer<int64_t> buffer = run.buffer<int64_t>(rows);
  int64_t* const keys = buffer.data;
  // Rows of zeros, as padding has, would otherwise be the largest group.
  run.rows<T>(rows, width, [=] KERNEL(int64_t row, Lanes lanes) {
    const Sum<T> size = lanes.sum<Sum<T>>(
        width, [&](int64_t column) { return std::fabs(Sum<T>(grad[row * width + column])); });
    if (lanes.first()) keys[row] = size == 0 ? kNoKey : index[row];
  });
  run.groups<T>(run.group_by(keys, rows, table_rows), width, [=] KERNEL(Group group, Lanes lanes) {
    lanes.combine<Sum<T>>(
        width, group.size,
        [&](int64_t member) {
          const T* const row = grad + group.members[member] * width;
          return [=](int64_t column) { return Sum<T>(row[column]); };
        },
        [&](int64_t column, Sum<T> total) { sums[group.key * width + column] = T(total); });
  });
}

Tensor take_rows(Tensor table, Tensor index) {
  const Launch run("take_rows", table);
  table = run.values(table, "table", {kAny, kAny});
  index = run.indices(index, "index", {kAny});
  run.check_range(index, table.size(0), "index");

  Tensor out = run.empty({index.size(0), table.size(1)});
  dispatch_by_size(run, table, [&](auto type) {
    using T = decltype(type);
    gather(run, data<T>(table), table.size(1), index.size(0), data<int64_t>(index), data<T>(out));
  });
  return out;
}

Tensor take_rows_backward(Tensor grad, Tensor index, int64_t table_rows) {
  const Launch run("take_rows_backward", grad);
  grad = run.values(grad, "grad", {kAny, kAny});
  index = run.indices(index, "index", {grad.size(0)});
  run.require(table_rows >= 0, "table_rows must not be negative");
  run.check_range(index, table_rows, "index");

  Tensor sums = run.empty({table_rows, grad.size(1)});
  run.fill_bytes(sums, 0);
  run.dispatch([&](auto type) {
    using T = decltype(type);
    add_up(run, data<T>(grad), grad.size(1), grad.size(0), data<int64_t>(index), table_rows,
           data<T>(sums));
  });
  return sums;
}

void put_rows(Tensor table, Tensor index, Tensor values) {
  const Launch run("put_rows", table);
  run.state(table, "table", {kAny, kAny}, run.dtype());
  index = run.indices(index, "index", {kAny});
  values = run.values(values, "values", {index.size(0), table.size(1)});
  run.check_range(index, table.size(0), "index");

  const Groups groups = run.group_by(data<int64_t>(index), index.size(0), table.size(0));
  dispatch_by_size(run, table, [&](auto type) {
    using T = decltype(type);
    scatter(run, groups, data<T>(values), table.size(1), data<T>(table));
  });
}

}  // namespace

DGNN_OP(take_rows, "(Tensor table, Tensor index) -> Tensor")
DGNN_OP(take_rows_backward, "(Tensor grad, Tensor index, SymInt table_rows) -> Tensor")
DGNN_OP(put_rows, "(Tensor(a!) table, Tensor index, Tensor values) -> ()")

}  // namespace dgnn
