// Runs the kernels of csrc/ops on torch's CPU threads. csrc/cuda/launch.h is its twin.
#pragma once

#include "core/groups.h"
#include "cpu/lanes.h"
#include "cpu/vector_level.h"

#define KERNEL

// The CPU library holds the schemas, as it is always loaded.
#define DGNN_OP(name, signature)                                          \
  STABLE_TORCH_LIBRARY_FRAGMENT(dgnn_fast, m) { m.def(#name signature); } \
  STABLE_TORCH_LIBRARY_IMPL(dgnn_fast, CPU, m) { m.impl(#name, TORCH_BOX(&name)); }

namespace dgnn {
inline namespace cpu {

class Launch : public Call {
 public:
  using Call::Call;

  static constexpr bool kOnHost = true;

  // Raises unless every index is in [lowest, bound).
  void check_range(const int64_t* indices, int64_t count, int64_t bound, const char* name,
                   int64_t lowest = 0) const;

  void check_range(const Tensor& indices, int64_t bound, const char* name) const {
    check_range(data<int64_t>(indices), indices.numel(), bound, name);
  }

  // Raises unless every float64 is finite. Integers pass.
  void check_finite(const Tensor& numbers, const char* name, bool allow_infinite = false) const;

  // Keys must be checked, or kNoKey.
  Groups group_by(const int64_t* keys, int64_t items, int64_t bound) const;

  // Whether a check may yet fail, and leave this call's results unwritten.
  bool may_skip_kernels() const { return false; }

  // The node to which a checked step sends its padding, or kNoKey. Only CUDA has such steps.
  int64_t padding_node() const { return kNoKey; }

  // make(), which groups the ends of these events. The ops of a checked step share one result.
  template <typename Make>
  Groups once_a_step(const Tensor&, const Tensor&, int64_t, const Make& make) const {
    return make();
  }

  void fill_bytes(const Tensor& tensor, int byte) const {
    if (tensor.numel() > 0) memset(tensor.data_ptr(), byte, tensor.numel() * tensor.element_size());
  }

  // kernel(item) for each item, where an item is `cost` scalars.
  template <typename Kernel>
  void items(int64_t count, const Kernel& kernel, int64_t cost = 1) const {
    torch::stable::parallel_for(0, count, kGrain / (2 * cost) + 1, [&](int64_t begin, int64_t end) {
      with_portable([=] {
        for (int64_t item = begin; item < end; ++item) kernel(item);
      });
    });
  }

  // kernel(row, lanes) for each row. `cost` is about the number of values of type T that it
  // touches.
  template <typename T, typename Kernel>
  void rows(int64_t count, int64_t cost, const Kernel& kernel) const {
    torch::stable::parallel_for(0, count, grain(cost), [&](int64_t begin, int64_t end) {
      run_rows<T>(begin, end, kernel);
    });
  }

  // kernel(group, lanes) for each group. `cost` is per member.
  template <typename T, typename Kernel>
  void groups(const Groups& groups, int64_t cost, const Kernel& kernel) const {
    const GroupTable table = groups.table;
    const int64_t count = groups.capacity;
    // Threads take equal shares of groups plus members, so a hub does not leave one of them idle.
    const auto group_at = [&](int64_t work) {
      int64_t low = 0, high = count;
      while (low < high) {
        const int64_t middle = (low + high) / 2;
        table.starts[middle] + middle < work ? low = middle + 1 : high = middle;
      }
      return low;
    };
    const int64_t work = table.starts[count] + count;
    torch::stable::parallel_for(0, work, grain(cost), [&](int64_t begin, int64_t end) {
      const int64_t last = group_at(end);
      run_rows<T>(group_at(begin), last, [=](int64_t index, Lanes lanes) {
        Group group = table[index];
        group.ahead = last - 1 - index;
        kernel(group, lanes);
      });
    });
  }

 private:
  // Waking a thread costs about as much as touching this many values.
  static constexpr int64_t kGrain = 32768;

  static int64_t grain(int64_t cost) { return kGrain / (cost + 16) + 1; }

  template <typename T, typename Kernel>
  static void run_rows(int64_t begin, int64_t end, const Kernel& kernel) {
    const auto loop = [=](auto unrolled) {
      return [=] {
        for (int64_t row = begin; row < end; ++row) kernel(row, Lanes{unrolled});
      };
    };
    // Only float32 is unrolled and compiled for each vector level, which keeps the build short.
    if constexpr (std::is_same_v<T, float>) {
      vectorised(loop(std::true_type{}), loop(std::false_type{}));
    } else {
      with_portable(loop(std::false_type{}));
    }
  }
};

}  // namespace cpu
}  // namespace dgnn
