// Runs the kernels of csrc/ops on the current CUDA stream: a thread for an item, a warp for a row
// or a group, and a block for a hub. Nothing here waits for the device. csrc/cpu/launch.h documents
// the interface.
#pragma once

#include "cuda/runtime.h"

#include <memory>

#include "core/groups.h"
#include "cuda/lanes.h"

#define KERNEL __device__

#define DGNN_OP(name, signature) DGNN_IMPL(name, DGNN_DISPATCH_KEY)
#define DGNN_IMPL(name, key) \
  STABLE_TORCH_LIBRARY_IMPL(dgnn_fast, key, m) { m.impl(#name, TORCH_BOX(&name)); }

namespace dgnn {
inline namespace gpu {

// A group of this many members is a hub, and gets a whole block.
constexpr int64_t kHub = 32;
// Asking for only this many blocks a multiprocessor stops the compiler from spilling registers.
constexpr int kResident = 4;

__device__ inline int64_t thread_number() {
  return static_cast<int64_t>(blockIdx.x) * kBlock + threadIdx.x;
}

template <typename Kernel>
__global__ void __launch_bounds__(kBlock, kResident)
    run_items(int64_t count, const int* failed, Kernel kernel) {
  const int64_t item = thread_number();
  if (item < count && !(failed && *failed)) kernel(item);
}

template <typename Kernel>
__global__ void __launch_bounds__(kBlock, kResident)
    run_rows(int64_t count, const int* failed, Kernel kernel) {
  const int64_t row = thread_number() / kWarp;
  if (row < count && !(failed && *failed)) kernel(row, Lanes(false));
}

template <typename Kernel>
__global__ void __launch_bounds__(kBlock, kResident)
    run_groups(GroupTable table, const int* failed, Kernel kernel) {
  if (failed && *failed) return;
  const int64_t first = static_cast<int64_t>(blockIdx.x) * kWarpsPerBlock, count = *table.count;
  // Each warp runs its own group unless that is a hub. Then all of them run each hub together.
#pragma unroll 1
  for (int turn = 0; turn <= kWarpsPerBlock && first < count; ++turn) {
    const bool together = turn > 0;
    const int64_t index = first + (together ? turn - 1 : threadIdx.x / kWarp);
    if (index < count && (table[index].size >= kHub) == together) {
      kernel(table[index], Lanes(together));
    }
  }
}

// A training step whose indices and times were checked ahead, so that its ops need not.
struct CheckedStep {
  struct GroupedEnds {
    Tensor src, dst;  // kept alive, so that no other tensor can take their addresses
    int64_t nodes;
    Groups groups;
  };

  int64_t padding;
  std::optional<GroupedEnds> ends;
};

// The step that is open on a stream. It is found by stream, as a backward pass has its own thread.
std::shared_ptr<CheckedStep> checked_step(int32_t device, Stream stream);

class Launch : public Call {
 public:
  Launch(const char* op, const Tensor& first)
      : Call(op, first),
        guard_(device_index()),
        stream_(current_stream(device_index())),
        step_(checked_step(device_index(), stream_)) {}

  static constexpr bool kOnHost = false;

  // A bad index makes the later kernels of this call do nothing, and `check_indices` raise.
  void check_range(const int64_t* indices, int64_t count, int64_t bound, const char* name,
                   int64_t lowest = 0) const;

  void check_range(const Tensor& indices, int64_t bound, const char* name) const {
    check_range(data<int64_t>(indices), indices.numel(), bound, name);
  }

  void check_finite(const Tensor& numbers, const char* name, bool allow_infinite = false) const;

  bool may_skip_kernels() const { return failed_.has_value(); }

  int64_t padding_node() const { return step_ ? step_->padding : kNoKey; }

  Groups group_by(const int64_t* keys, int64_t items, int64_t bound) const;

  template <typename Make>
  Groups once_a_step(const Tensor& src, const Tensor& dst, int64_t nodes, const Make& make) const {
    if (!step_) return make();
    const auto same = [](const Tensor& a, const Tensor& b) {
      return a.data_ptr() == b.data_ptr() && a.numel() == b.numel();
    };
    auto& ends = step_->ends;
    if (!ends || !same(ends->src, src) || !same(ends->dst, dst) || ends->nodes != nodes) {
      ends = {src, dst, nodes, make()};
    }
    return ends->groups;
  }

  void fill_bytes(const Tensor& tensor, int byte) const {
    if (tensor.numel() == 0) return;
    set_bytes(stream_, tensor.data_ptr(), byte, tensor.numel() * tensor.element_size());
  }

  template <typename Kernel>
  void items(int64_t count, const Kernel& kernel, int64_t = 1) const {
    start(run_items<Kernel>, count, count, failed(), kernel);
  }

  template <typename T, typename Kernel>
  void rows(int64_t count, int64_t, const Kernel& kernel) const {
    start(run_rows<Kernel>, count * kWarp, count, failed(), kernel);
  }

  template <typename T, typename Kernel>
  void groups(const Groups& groups, int64_t, const Kernel& kernel) const {
    start(run_groups<Kernel>, groups.capacity * kWarp, groups.table, failed(), kernel);
  }

 private:
  const int* failed() const { return failed_ ? failed_->data : nullptr; }

  template <typename Value, typename IsBad>
  void check_each(const Value* values, int64_t count, const char* name, int64_t bound,
                  const IsBad& is_bad) const;

  template <typename... Arguments>
  void start(void (*kernel)(Arguments...), int64_t threads, Arguments... arguments) const {
    const int64_t blocks = round_up(threads, kBlock) / kBlock;
    require(blocks <= INT32_MAX, "too many rows for one call");
    if (blocks > 0) launch_kernel(kernel, blocks, kBlock, stream_, arguments...);
  }

  DeviceGuard guard_;
  Stream stream_;
  std::shared_ptr<CheckedStep> step_;
  mutable std::optional<Buffer<int>> failed_;
};

}  // namespace gpu
}  // namespace dgnn
