// Checks and allocation for one call of an op, on either device.
#pragma once

#include <sys/mman.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <array>
#include <initializer_list>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tuple>

#include "core/numbers.h"

namespace dgnn {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Shape = std::initializer_list<int64_t>;

// In an expected shape: any size will do.
constexpr int64_t kAny = -1;

template <typename T>
T* data(const Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

template <typename T>
T* data(const std::optional<Tensor>& tensor) {
  return tensor ? data<T>(*tensor) : nullptr;
}

// Temporary memory from torch's allocator, which is safe on streams and in CUDA graphs.
template <typename T>
struct Buffer {
  Tensor owner;
  T* data;
};

// Faulting in a large result 4 kB at a time takes longer than computing it, and random reads of a
// large state miss the page table too.
inline void prefer_huge_pages([[maybe_unused]] void* untouched, [[maybe_unused]] uintptr_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  if (bytes < 2 * kPage) return;
  const auto start = reinterpret_cast<uintptr_t>(untouched);
  const uintptr_t first = (start + kPage - 1) / kPage * kPage;
  madvise(reinterpret_cast<void*>(first), (start + bytes - first) / kPage * kPage, MADV_HUGEPAGE);
#endif
}

inline void prefer_huge_pages(const Tensor& tensor) {
  prefer_huge_pages(tensor.data_ptr(), tensor.numel() * tensor.element_size());
}

// The first tensor sets the device of every argument, and the dtype of every value.
class Call {
 public:
  Call(const char* op, const Tensor& first) : op_(op), dtype_(first.scalar_type()) {
    std::tie(device_type_, device_index_) = device_of(first);
  }

  const char* op() const { return op_; }
  ScalarType dtype() const { return dtype_; }
  int32_t device_index() const { return device_index_; }

  // The dtype in which values are summed.
  ScalarType sum_dtype() const { return dtype_ == ScalarType::Double ? dtype_ : ScalarType::Float; }

  template <typename... Parts>
  void require(bool holds, const Parts&... message) const {
    if (!holds) fail(message...);
  }

  // A tensor that the op only reads, made contiguous. Declare state first: a view of it is copied,
  // so that the op reads the values from before its own writes.
  Tensor input(const Tensor& tensor, const char* name, Shape shape, ScalarType dtype) const {
    check(tensor, name, shape, dtype);
    return apart_from_state(tensor);
  }

  Tensor values(const Tensor& tensor, const char* name, Shape shape) const {
    return input(tensor, name, shape, dtype_);
  }

  std::optional<Tensor> values(const std::optional<Tensor>& tensor, const char* name,
                               Shape shape) const {
    if (!tensor) return std::nullopt;
    return values(*tensor, name, shape);
  }

  Tensor any_shape(const Tensor& tensor, const char* name) const {
    check_type(tensor, name, dtype_);
    return apart_from_state(tensor);
  }

  // As `values`, but rows that are slices of wider ones are not copied.
  Tensor matrix(const Tensor& tensor, const char* name, Shape shape) const {
    check(tensor, name, shape, dtype_);
    const bool in_rows = tensor.stride(1) == 1 && tensor.stride(0) >= tensor.size(1);
    return in_rows ? tensor : torch::stable::contiguous(tensor);
  }

  // int32 or int64 in; contiguous int64 out.
  Tensor indices(const Tensor& tensor, const char* name, Shape shape) const {
    const ScalarType dtype = tensor.scalar_type();
    if (dtype == ScalarType::Long) return input(tensor, name, shape, dtype);
    require(dtype == ScalarType::Int, name, " must be int32 or int64, not ", dtype);
    check(tensor, name, shape, dtype);
    Tensor wide = empty_sized(tensor.sizes().data(), tensor.dim(), ScalarType::Long);
    return torch::stable::copy_(wide, tensor);
  }

  // Per-node state. It is never copied, as that would cost in the number of nodes.
  __attribute__((noinline)) void state(const Tensor& tensor, const char* name, Shape shape,
                                       ScalarType dtype) const {
    check(tensor, name, shape, dtype);
    require(tensor.is_contiguous(), name, " is state and must be contiguous");
    const Extent extent(tensor, name);
    if (const Extent* other = state_under(extent)) {
      require(other->argument == extent.argument, name, " shares memory with ", other->name);
    } else {
      states_.at(state_count_++) = extent;
    }
  }

  // Checks state that holds times.
  Clock clock(const Tensor& times, const char* name, Shape shape) const {
    const ScalarType dtype = times.scalar_type();
    require(dtype == ScalarType::Double || dtype == ScalarType::Long, name,
            " must be float64 or int64, not ", dtype);
    state(times, name, shape, dtype);
    return Clock{dtype == ScalarType::Double};
  }

  Tensor empty(Shape shape) const { return empty(shape, dtype_); }

  Tensor empty(Shape shape, ScalarType dtype) const {
    return empty_sized(shape.begin(), static_cast<int64_t>(shape.size()), dtype);
  }

  template <typename T>
  Buffer<T> buffer(int64_t count) const {
    Tensor bytes = empty({count * static_cast<int64_t>(sizeof(T))}, ScalarType::Byte);
    return {bytes, data<T>(bytes)};
  }

  // Calls `body(T{})` with the C++ type of the values.
  template <typename Body>
  void dispatch(const Body& body) const {
    switch (dtype_) {
      case ScalarType::Float:
        return body(float{});
      case ScalarType::Double:
        return body(double{});
      case ScalarType::BFloat16:
        return body(torch::headeronly::BFloat16{});
      case ScalarType::Half:
        return body(torch::headeronly::Half{});
      default:
        fail("values must be float32, float64, bfloat16 or float16, not ", dtype_);
    }
  }

 private:
  // The bytes of a contiguous argument.
  struct Extent {
    uintptr_t start, stop;
    AtenTensorHandle argument;
    const char* name;

    Extent() = default;
    Extent(const Tensor& tensor, const char* name)
        : start(reinterpret_cast<uintptr_t>(tensor.data_ptr())),
          stop(start + tensor.numel() * tensor.element_size()),
          argument(tensor.get()),
          name(name) {}
  };

  const Extent* state_under(const Extent& extent) const {
    for (int i = 0; i < state_count_; ++i) {
      const Extent& state = states_[i];
      if (larger(state.start, extent.start) < smaller(state.stop, extent.stop)) return &state;
    }
    return nullptr;
  }

  __attribute__((noinline)) Tensor apart_from_state(const Tensor& tensor) const {
    if (!tensor.is_contiguous()) return torch::stable::contiguous(tensor);
    return state_count_ && state_under({tensor, ""}) ? torch::stable::clone(tensor) : tensor;
  }

  template <typename... Parts>
  [[noreturn]] __attribute__((cold, noinline)) void fail(const Parts&... message) const {
    std::ostringstream text;
    ((text << op_ << ": ") << ... << message);
    throw std::invalid_argument(text.str());
  }

  static std::pair<int32_t, int32_t> device_of(const Tensor& tensor) {
    int32_t type;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &type));
    return {type, tensor.get_device_index()};
  }

  template <typename Sizes>
  __attribute__((cold, noinline)) static std::string describe(const Sizes& sizes) {
    std::string text;
    for (int64_t size : sizes) {
      text += (text.empty() ? "" : ", ") + (size == kAny ? "*" : std::to_string(size));
    }
    return "[" + text + "]";
  }

  void check_type(const Tensor& tensor, const char* name, ScalarType dtype) const {
    require(device_of(tensor) == std::pair(device_type_, device_index_), name,
            " is on another device than the other arguments");
    const ScalarType found = tensor.scalar_type();
    require(found == dtype, name, " must have dtype ", dtype, ", not ", found);
  }

  __attribute__((noinline)) void check(const Tensor& tensor, const char* name, Shape shape,
                                       ScalarType dtype) const {
    check_type(tensor, name, dtype);
    const auto sizes = tensor.sizes();
    bool fits = sizes.size() == shape.size();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      fits = shape.begin()[axis] == kAny || shape.begin()[axis] == sizes[axis];
    }
    if (!fits) fail(name, " must have shape ", describe(shape), ", not ", describe(sizes));
  }

  __attribute__((noinline)) Tensor empty_sized(const int64_t* sizes, int64_t rank,
                                               ScalarType dtype) const {
    std::array<int64_t, 4> strides{};
    for (int64_t axis = rank - 1, stride = 1; axis >= 0;
         stride *= larger<int64_t>(sizes[axis--], 1)) {
      strides.at(axis) = stride;
    }
    namespace abi = torch::stable::detail;
    AtenTensorHandle made;
    const AOTITorchError status =
        aoti_torch_empty_strided(rank, sizes, strides.data(), abi::to<int32_t>(abi::from(dtype)),
                                 device_type_, device_index_, &made);
    if (status != AOTI_TORCH_SUCCESS)
      throw std::runtime_error(std::string(op_) + ": out of memory");
    const Tensor tensor(made);
    if (device_index_ < 0) prefer_huge_pages(tensor);
    return tensor;
  }

  const char* op_;
  ScalarType dtype_;
  int32_t device_type_;
  int32_t device_index_;
  mutable std::array<Extent, 24> states_;
  mutable int state_count_ = 0;
};

}  // namespace dgnn
