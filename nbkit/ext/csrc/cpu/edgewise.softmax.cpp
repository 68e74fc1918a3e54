// softmax on the CPU; families/edgewise.h has the formula.
//
// A row's logits lie scattered, so they are first gathered into a buffer, where the maximum, the
// exponentials and their sum are vector work. A row longer than the buffer is gathered thrice.
#include <algorithm>

#include "../families/edgewise.h"
#include "values.h"

namespace nb {

constexpr int64_t kAhead = 32;
constexpr int64_t kRowsPerTask = 256;
constexpr int64_t kBuffer = 2048;

using Vector = Floats<kLanes>;

struct Piece {
  const SoftmaxArgs& a;
  int64_t head, final;
  int64_t size = 0;
  alignas(64) float buffer[kBuffer + kLanes];

  Piece(const SoftmaxArgs& a, int64_t head)
      : a(a), head(head), final(a.rows.offsets[a.rows.count] - 1) {}

  // Returns the highest logit, passing over NaN.
  float gather(int64_t begin, int64_t end) {
    size = std::min(kBuffer, end - begin);
    float highest = -INFINITY;
    for (int64_t i = 0; i < size; i++) {
      const int64_t later = a.rows.edges[std::min(begin + i + kAhead, final)] * a.heads + head;
      __builtin_prefetch(a.logits + later);
      __builtin_prefetch(a.out + later, 1);
      const float logit = read<1>(a.logits + a.rows.edges[begin + i] * a.heads + head)[0];
      buffer[i] = logit, highest = logit > highest ? logit : highest;
    }
    store(buffer + size, spread<kLanes>(-INFINITY));
    return highest;
  }

  // Returns their sum.
  float exponentiate(float highest) {
    Vector sum = {};
    for (int64_t i = 0; i < size; i += kLanes) {
      const Vector values = exponential(load<Vector>(buffer + i) - highest);
      store(buffer + i, values), sum += values;
    }
    return total<kLanes>(sum);
  }

  void scatter(int64_t begin, float scale) {
    for (int64_t i = 0; i < size; i++)
      write<1>(a.out + a.rows.edges[begin + i] * a.heads + head, Floats<1>{buffer[i] * scale});
  }
};

static void softmax_of(Piece& piece, int64_t begin, int64_t end) {
  if (end - begin <= kBuffer)
    return piece.scatter(begin, 1 / piece.exponentiate(piece.gather(begin, end)));
  float highest = -INFINITY;
  double sum = 0;
  for (int64_t at = begin; at < end; at += kBuffer)
    highest = std::max(highest, piece.gather(at, end));
  for (int64_t at = begin; at < end; at += kBuffer)
    piece.gather(at, end), sum += piece.exponentiate(highest);
  for (int64_t at = begin; at < end; at += kBuffer)
    piece.gather(at, end), piece.exponentiate(highest), piece.scatter(at, float(1 / sum));
}

}  // namespace nb

int nb_softmax(const SoftmaxArgs* args, const Place* on) {
  using namespace nb;
  const SoftmaxArgs& a = *args;
  const bool large = a.rows.offsets[a.rows.count] * a.heads * 32 > kWorthThreads;
#pragma omp parallel for schedule(dynamic, kRowsPerTask) num_threads(on->threads) if (large)
  for (int64_t row = 0; row < a.rows.count; row++)
    for (int64_t head = 0; head < a.heads; head++) {
      Piece piece(a, head);
      softmax_of(piece, a.rows.offsets[row], a.rows.offsets[row + 1]);
    }
  return 0;
}
