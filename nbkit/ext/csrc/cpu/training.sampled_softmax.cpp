// The sampled softmax loss and its gradient on the CPU; families/training.h has the formula.
//
// A thread takes a whole group. It gathers and normalises the group's rows once, and then makes
// the three dense products for a strip of users at a time, so the logits never leave its cache.
//
// Promises: results do not depend on the number of threads; any width and group size.
#include <omp.h>

#include <algorithm>

#include "simd.h"

namespace nb {

using Vector = VectorOf<kLanes>::type;

constexpr int kTileRows = 4, kTileVectors = kLanes == 16 ? 4 : 2;  // sums held in registers
constexpr int64_t kStrip = 64;   // users at a time, and terms of a product at a time
constexpr float kFaintest = -60;  // a smaller logit counts as -inf, or products would be denormal

NB_INLINE int64_t padded(int64_t size) { return (size + kLine - 1) / kLine * kLine; }

// Entry (row, term) of a left factor is at[row * down + term * across].
struct Factor {
  const float* at;
  int64_t down, across;
};

template <int kVectors>
NB_INLINE void multiply_tile(Factor a, const float* b, int64_t b_pitch, float* c, int64_t c_pitch,
                             int64_t terms, bool adds) {
  Vector sums[kTileRows][kVectors];
  NB_EACH(r, kTileRows) NB_EACH(v, kVectors)
    sums[r][v] = adds ? load<Vector>(c + r * c_pitch + v * kLanes) : Vector{};
  for (int64_t t = 0; t < terms; t++)
    NB_EACH(r, kTileRows) NB_EACH(v, kVectors)
      sums[r][v] += a.at[r * a.down + t * a.across] * load<Vector>(b + t * b_pitch + v * kLanes);
  NB_EACH(r, kTileRows) NB_EACH(v, kVectors) store(c + r * c_pitch + v * kLanes, sums[r][v]);
}

// c = a b, or with `adds` c += a b. `rows` and `columns` are padded.
static void multiply(Factor a, const float* b, int64_t b_pitch, float* c, int64_t c_pitch,
                     int64_t rows, int64_t columns, int64_t terms, bool adds) {
  for (int64_t t = 0; t < terms; t += kStrip, adds = true)
    for (int64_t column = 0; column < columns;) {
      const bool wide = columns - column >= kTileVectors * kLanes;
      const int64_t count = std::min(kStrip, terms - t);
      const float* right = b + t * b_pitch + column;
      for (int64_t row = 0; row < rows; row += kTileRows) {
        const Factor left = {a.at + row * a.down + t * a.across, a.down, a.across};
        float* out = c + row * c_pitch + column;
        if (wide) multiply_tile<kTileVectors>(left, right, b_pitch, out, c_pitch, count, adds);
        else multiply_tile<1>(left, right, b_pitch, out, c_pitch, count, adds);
      }
      column += wide ? kTileVectors * kLanes : kLanes;
    }
}

NB_INLINE float dot(const float* a, const float* b, int64_t width) {
  float sum = 0.0f;
#pragma omp simd reduction(+ : sum)
  for (int64_t f = 0; f < width; f++) sum += a[f] * b[f];
  return sum;
}

// One group's matrices, in a thread's share of the scratch. Their padding holds zeros.
struct SoftmaxGroup {
  const SoftmaxLossArgs& a;
  const int64_t first, size;
  float* next;
  const int64_t rows = padded(size), pitch = padded(a.width);
  const int64_t long_pitch = rows + kLine;  // off a power of two, so that rows share no cache set
  float *users = take(rows * pitch), *items = take(rows * pitch);
  float *columns = take(pitch * long_pitch), *bias = take(rows), *inverses = take(2 * rows);
  float *item_sums = take(rows * pitch), *user_sums = take(kStrip * pitch);
  float* logits = take(kStrip * long_pitch);

  float* take(int64_t count) { return (next += count) - count; }

  void gather() {
    const int32_t* slots = a.pairs + 2 * first;
    for (int64_t slot = 0; slot < 2 * rows; slot++) {
      float* unit = (slot % 2 ? items : users) + slot / 2 * pitch;
      std::fill(unit + (slot < 2 * size ? a.width : 0), unit + pitch, 0.0f);
      if (slot >= 2 * size) continue;
      const float* soon = a.output + slots[std::min(slot + 8, 2 * size - 1)] * a.width;
      for (int64_t f = 0; f < a.width; f += kLine) __builtin_prefetch(soon + f);
      const float* row = a.output + slots[slot] * a.width;
      const float inverse = inverses[slot] = 1 / std::max(sqrtf(dot(row, row, a.width)), 1e-12f);
      for (int64_t f = 0; f < a.width; f++) unit[f] = row[f] * inverse;
    }
    const float heat = float(1 / a.temperature);
    for (int64_t block = 0; block < rows; block += kLine)
      for (int64_t f = 0; f < a.width; f++)
        for (int64_t j = block; j < block + kLine; j++)
          columns[f * long_pitch + j] = heat * items[j * pitch + f];
    for (int64_t j = 0; j < rows; j++) bias[j] = j < size ? a.bias[first + j] : -INFINITY;
  }

  // Turns user i's scaled cosines into the gradient by their logits, and sets their loss.
  void soften(float* row, int64_t i) {
    row[i] += float(a.own_bias);
    Vector tops = Vector{} - INFINITY, sums = {};
    for (int64_t j = 0; j < rows; j += kLanes) {
      const Vector logit = load<Vector>(row + j) + load<Vector>(bias + j);
      store(row + j, logit);
      tops = logit > tops ? logit : tops;
    }
    float top = tops[0], sum = 0.0f;
    for (int lane = 1; lane < kLanes; lane++) top = std::max(top, tops[lane]);
    const float own = row[i] - top;
    for (int64_t j = 0; j < rows; j += kLanes) {
      const Vector logit = load<Vector>(row + j) - top;
      const Vector odds = logit < kFaintest ? Vector{} : exponential(logit);
      store(row + j, odds);
      sums += odds;
    }
    for (int lane = 0; lane < kLanes; lane++) sum += sums[lane];
    a.losses[first + i] = logf(sum) - own;
    const float inverse = 1 / sum;
    for (int64_t j = 0; j < rows; j += kLanes) store(row + j, load<Vector>(row + j) * inverse);
    row[i] -= 1;
  }

  // Back through the normalisation: what would only stretch the unit vector is taken away.
  void write(int64_t slot, const float* sum, const float* unit) {
    const float stretch = dot(sum, unit, a.width);
    const float scale = inverses[slot] * float(1 / (a.temperature * a.count));
    float* gradient = a.gradients + (2 * first + slot) * a.width;
    for (int64_t f = 0; f < a.width; f++) gradient[f] = (sum[f] - stretch * unit[f]) * scale;
  }

  void run() {
    gather();
    for (int64_t start = 0; start < size; start += kStrip) {
      const int64_t live = std::min(kStrip, size - start), strip = padded(live);
      const float* these = users + start * pitch;
      multiply({these, pitch, 1}, columns, long_pitch, logits, long_pitch, strip, rows, a.width, 0);
      for (int64_t i = 0; i < live; i++) soften(logits + i * long_pitch, start + i);
      multiply({logits, long_pitch, 1}, items, pitch, user_sums, pitch, strip, pitch, size, 0);
      multiply({logits, 1, long_pitch}, these, pitch, item_sums, pitch, rows, pitch, live, start);
      for (int64_t i = 0; i < live; i++)
        write(2 * (start + i), user_sums + i * pitch, these + i * pitch);
    }
    for (int64_t j = 0; j < size; j++) write(2 * j + 1, item_sums + j * pitch, items + j * pitch);
  }
};

}  // namespace nb

int nb_softmax_loss(const SoftmaxLossArgs* args, const Place*) {
  const SoftmaxLossArgs& a = *args;
#pragma omp parallel for schedule(dynamic) num_threads(a.threads)
  for (int64_t first = a.begin; first < a.end; first += a.group) {
    float* scratch = a.scratch + omp_get_thread_num() * a.scratch_pitch;
    nb::SoftmaxGroup{a, first, std::min(a.group, a.end - first), scratch}.run();
  }
  return 0;
}

// The thread that meets the first slot of a row adds them all, in their order.
int nb_sum_slots(const SumSlotsArgs* args, const Place* on) {
  const SumSlotsArgs a = *args;
#pragma omp parallel for schedule(static) num_threads(on->threads) firstprivate(a)
  for (int64_t first = 0; first < a.count; first++) {
    const int32_t soon = a.order[std::min(first + 8, a.count - 1)], row = a.rows[a.order[first]];
    for (int64_t f = 0; f < a.width; f += nb::kLine) {
      __builtin_prefetch(a.values + soon * a.width + f);
      __builtin_prefetch(a.out + a.rows[soon] * a.width + f, 1);
    }
    if (first && a.rows[a.order[first - 1]] == row) continue;
    float* sum = a.out + row * a.width;
    std::copy_n(a.values + a.order[first] * a.width, a.width, sum);
    for (int64_t i = first + 1; i < a.count && a.rows[a.order[i]] == row; i++)
      for (int64_t f = 0; f < a.width; f++) sum[f] += a.values[a.order[i] * a.width + f];
  }
  return 0;
}
