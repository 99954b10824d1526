// Scalar arithmetic that compiles for both devices and vectorises on a CPU.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define INLINE __host__ __device__ __forceinline__
#else
// Not always_inline: GCC's `flatten` stops at such a function, and its loops then stay scalar.
#define INLINE inline
#endif

namespace dgnn {

// The type in which values of type T are summed.
template <typename T>
using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;

// A float32 total drifts as it outgrows its terms, and stalls at 2^24 of them. So no more than this
// many terms are added in a row, and longer sums are carried in float64.
constexpr int64_t kLongestRun = 1024;

template <typename T>
INLINE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
INLINE T larger(T a, T b) {
  return a < b ? b : a;
}

INLINE int64_t round_up(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

template <typename To, typename From>
INLINE To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Starts to load a cache line. Without the empty statement, GCC finds that a function which only
// prefetches has no effect, and drops its calls.
inline void prefetch_line(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

INLINE double exponential(double x) { return exp(x); }

INLINE float exponential(float x) {
#ifdef __CUDA_ARCH__
  return expf(x);
#else
  // libm's expf does not vectorise. e^x = 2^n e^r, with a Taylor series for |r| <= ln(2) / 2.
  x = smaller(larger(x, -87.0f), 87.0f);
  const float rounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves n in the low bits
  const float shifted = x * 1.44269504f + rounder;
  const float n = shifted - rounder;
  const float r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720));
  const float series = 1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * tail)));
  return series * bits_as<float>((bits_as<uint32_t>(shifted) + 127) << 23);
#endif
}

template <typename T>
INLINE T sigmoid(T x) {
  return 1 / (1 + exponential(-x));
}

template <typename T>
INLINE T hyperbolic_tangent(T x) {
  return 2 * sigmoid(2 * x) - 1;
}

// The angle is reduced in float64, so that a long gap keeps its phase.
template <typename T>
INLINE T cosine(double angle) {
  if constexpr (std::is_same_v<T, double>) {
    return cos(angle);
  } else {
    const double turns = angle * 0.15915494309189535;
    const float y = (0.25f - fabsf(static_cast<float>(turns - rint(turns)))) * 6.28318531f;
    const float s = y * y;  // cos(angle) = sin(y), with |y| <= pi / 2
    const float tail = 1.0f / 5040 - s * (1.0f / 362880 - s * (1.0f / 39916800));
    return y * (1 - s * (1.0f / 6 - s * (1.0f / 120 - s * tail)));
  }
}

// A uniform number in [0, 1) for each counter: the SplitMix64 generator.
INLINE float uniform(uint64_t seed, uint64_t counter) {
  uint64_t z = seed + (counter + 1) * 0x9E3779B97F4A7C15ull;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return static_cast<float>(static_cast<int32_t>(z >> 40)) * (1.0f / (1 << 24));
}

// Whether a float64 is NaN or, unless that is allowed, infinite.
INLINE bool is_bad_number(double value, bool allow_infinite) {
  return !(fabs(value) <= (allow_infinite ? HUGE_VAL : DBL_MAX));
}

// The 64 bits of a float64 or int64 time. A Clock reads them, so one kernel serves both.
using Time = int64_t;

struct Clock {
  bool floating;

  // Maps a time to an integer of the same order, and back.
  INLINE int64_t order(Time time) const { return time ^ ((time >> 63) & (floating * INT64_MAX)); }

  INLINE double elapsed(Time from, Time to) const {
    return floating ? bits_as<double>(to) - bits_as<double>(from)
                    : static_cast<double>(static_cast<int64_t>(uint64_t(to) - uint64_t(from)));
  }
};

}  // namespace dgnn
