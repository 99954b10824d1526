// What the attention ops share: a softmax over one row's entries, and products with their keys.
#pragma once

#include "core/device.h"

namespace dgnn {

// In place. An entry of -infinity gets no weight, and if all are so the weights are zeros.
template <typename S>
KERNEL void softmax(S* scores, int64_t count, Lanes lanes) {
  S top = -1e30f;
  lanes.few(count, [&](int64_t i) { top = larger(top, scores[i]); });
  top = lanes.max(top);
  lanes.each(count, [&](int64_t i) {
    const S score = scores[i] - top;
    scores[i] = score < -60 ? 0 : exponential(score);
  });
  const S total = lanes.sum<S>(count, [&](int64_t i) { return scores[i]; });
  const S share = total == 0 ? 0 : 1 / total;
  lanes.each(count, [&](int64_t i) { scores[i] *= share; });
  lanes.sync();
}

// One row's keys, which are also its values: at(place)(column).
template <typename T, typename At>
struct Keys {
  At at;
  int64_t filled, width;

  // products[place] = scale * (key at place) . vector
  KERNEL void dot(const T* vector, Sum<T> scale, Sum<T>* products, Lanes lanes) const {
    for (int64_t place = 0; place < filled; ++place) {
      const auto key = at(place);
      const Sum<T> product = lanes.sum<Sum<T>>(
          width, [&](int64_t column) { return key(column) * Sum<T>(vector[column]); });
      if (lanes.first()) products[place] = product * scale;
    }
  }

  // out = the sum of weights[place] * (key at place)
  KERNEL void mix(const Sum<T>* weights, T* out, Lanes lanes) const {
    lanes.combine<Sum<T>>(
        width, filled,
        [&](int64_t place) {
          return [key = at(place), weight = weights[place]](int64_t column) {
            return weight * key(column);
          };
        },
        [&](int64_t column, Sum<T> total) { out[column] = T(total); });
  }
};

// Two kinds of row side by side. `Lanes::staged` computes each in a loop of its own.
template <typename Left, typename Right>
struct Joined {
  Left left;
  Right right;
  int64_t split;

  KERNEL auto operator()(int64_t item) const {
    return [first = left(item), second = right(item), at = split](int64_t column) {
      return column < at ? first(column) : second(column - at);
    };
  }
};

}  // namespace dgnn
