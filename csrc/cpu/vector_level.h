// Chooses the vector instructions at run time, so that one binary serves every processor.
#pragma once

#include <cstdlib>
#include <string_view>

namespace dgnn {

enum class VectorLevel { kPortable, kAvx2, kAvx512 };

// Honours ATEN_CPU_CAPABILITY, by which torch lowers its own level.
inline VectorLevel vector_level() {
  static const VectorLevel level = [] {
#ifdef __x86_64__
    const char* setting = std::getenv("ATEN_CPU_CAPABILITY");
    const std::string_view cap = setting ? setting : "";
    if (cap != "default" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      const bool wide = __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512vl");
      return wide && cap != "avx2" ? VectorLevel::kAvx512 : VectorLevel::kAvx2;
    }
#endif
    return VectorLevel::kPortable;
  }();
  return level;
}

namespace {  // Per-level code must never be merged across files by the linker.

#ifdef __x86_64__
template <typename Body>
__attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma"),
               flatten)) void with_avx512(const Body body) {
  body();
}

template <typename Body>
__attribute__((target("avx2,fma"), flatten)) void with_avx2(const Body body) {
  body();
}
#endif

template <typename Body>
__attribute__((flatten)) void with_portable(const Body body) {
  body();
}

// Runs `body`, inlined whole and compiled for this processor's level. An x86 processor without AVX2
// is rare, and runs `plain`, which gives the same result.
template <typename Body, typename Plain>
void vectorised(const Body& body, [[maybe_unused]] const Plain& plain) {
#ifdef __x86_64__
  if (vector_level() == VectorLevel::kAvx512) return with_avx512(body);
  if (vector_level() == VectorLevel::kAvx2) return with_avx2(body);
  with_portable(plain);
#else
  with_portable(body);
#endif
}

template <typename Body>
void vectorised(const Body& body) {
  vectorised(body, body);
}

}  // namespace
}  // namespace dgnn
