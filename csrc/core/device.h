// Each file of csrc/ops is compiled twice: by the C++ compiler for the CPU, and by nvcc for CUDA.
#pragma once

#ifdef DGNN_CUDA
#include "cuda/launch.h"
#else
#include "cpu/launch.h"
#endif

namespace dgnn {

// The two ends of each event: item 2e is the source of event e, and item 2e + 1 its destination.
struct Ends {
  const int64_t* src;
  const int64_t* dst;

  INLINE int64_t own(int64_t item) const { return (item & 1 ? dst : src)[item / 2]; }
  INLINE int64_t other(int64_t item) const { return own(item ^ 1); }
};

// The nodes whose state one of several processes keeps: those where node % parts == part.
struct Share {
  int64_t part = 0, parts = 1;
  double per_part = 1;  // 1 / parts, as a 64-bit division is slow on both devices

  static Share checked(const Call& call, int64_t part, int64_t parts) {
    call.require(0 <= part && part < parts, "part must be from 0 to parts - 1");
    return {part, parts, 1.0 / parts};
  }

  // The node, or kNoKey for another process's.
  INLINE int64_t keep(int64_t node) const {
    if (parts == 1) return node;
    const auto rounds = static_cast<int64_t>((node + 0.5) * per_part);
    return node | (kNoKey * (node - rounds * parts != part));
  }
};

inline Groups group_checked_ends(const Launch& run, Ends ends, int64_t items, int64_t nodes,
                                 Share share, const bool* active) {
  const Buffer<int64_t> buffer = run.buffer<int64_t>(items);
  int64_t* const keys = buffer.data;
  const int64_t padding = run.padding_node();
  run.items(items, [=] KERNEL(int64_t item) {
    const bool left_out = ends.own(item) == padding || (active && !active[item / 2]);
    keys[item] = left_out ? kNoKey : share.keep(ends.own(item));
  });
  return run.group_by(keys, items, nodes);
}

// Checks both ends of each event, and groups them by node: all events, or the `active` ones.
inline Groups group_ends(const Launch& run, const Tensor& src, const Tensor& dst, int64_t nodes,
                         Share share = {}, const bool* active = nullptr) {
  run.check_range(src, nodes, "src");
  run.check_range(dst, nodes, "dst");
  const Ends ends{data<int64_t>(src), data<int64_t>(dst)};
  const auto group = [&] {
    return group_checked_ends(run, ends, 2 * src.numel(), nodes, share, active);
  };
  return share.parts == 1 && !active ? run.once_a_step(src, dst, nodes, group) : group();
}

}  // namespace dgnn
