// top_sparse_products on the CPU; families/training.h has the contract.
//
// A thread adds one row of the product into a dense array and lists the columns that it touches.
// Only those are ranked and cleared, so a row costs its own entries and no pass over the items.
#include <omp.h>

#include <algorithm>

#include "simd.h"

namespace nb {

enum Mark : uint8_t { kUntouched, kTouched, kSeen };

struct Candidate {
  double key;
  int32_t column;
  float sum;
};

static void top_sparse_row(const TopSparseProductsArgs& a, int64_t row, char* scratch) {
  const int64_t user = a.users[row], items = a.num_items;
  auto* candidates = reinterpret_cast<Candidate*>(scratch);
  auto* sums = reinterpret_cast<float*>(candidates + items);
  auto* touched = reinterpret_cast<int32_t*>(sums + items);  // with room for one more
  auto* marks = reinterpret_cast<Mark*>(touched + items + 1);

  int64_t size = 0;
  for (int64_t e = a.seen.offsets[user]; e < a.seen.offsets[user + 1]; e++)
    marks[touched[size++] = a.seen.columns[e]] = kSeen;
  const int64_t seen = size;
  for (int64_t e = a.left.offsets[user]; e < a.left.offsets[user + 1]; e++) {
    const int64_t* range = a.right.offsets + a.left.columns[e];
    const int32_t* columns = a.right.columns;
    const float *weights = a.right.weights, weight = a.left.weights[e];
    for (int64_t f = range[0], end = range[1]; f < end; f++) {
      const int32_t column = touched[size] = columns[f];  // no branch: it would be unpredictable
      size += marks[column] == kUntouched;
      marks[column] = Mark(marks[column] | kTouched);
      sums[column] += weight * weights[f];
    }
  }

  const auto better = [](const Candidate& x, const Candidate& y) {
    return (x.key > y.key) | ((x.key == y.key) & (x.column < y.column));
  };
  // Whenever the list has doubled it is cut to its k best, and their worst is the bar from then on.
  const double never = a.positive_only ? 0 : -INFINITY;
  double bar = never;
  int64_t count = 0, positive = 0;
  for (int64_t i = seen; i < size; i++) {
    const float sum = sums[touched[i]];
    const double key = a.scale ? sum * a.scale[touched[i]] : sum;
    candidates[count] = {key, touched[i], sum};
    count += (key > never) & (key >= bar);
    positive += key > 0;
    if (count < 2 * a.k + 64) continue;
    std::nth_element(candidates, candidates + a.k - 1, candidates + count, better);
    count = a.k, bar = candidates[a.k - 1].key;
  }
  if (!a.positive_only)  // the other columns score 0
    for (int64_t column = 0; column < items && positive < a.k; column++)
      if (marks[column] == kUntouched) candidates[count++] = {0, int32_t(column), 0}, positive++;
  for (int64_t i = 0; i < size; i++) sums[touched[i]] = 0, marks[touched[i]] = kUntouched;

  const int64_t kept = std::min(count, a.k);
  std::nth_element(candidates, candidates + kept, candidates + count, better);
  std::sort(candidates, candidates + kept, better);
  for (int64_t i = 0; i < a.k; i++) {
    a.best[row * a.k + i] = i < kept ? candidates[i].column : -1;
    a.sums[row * a.k + i] = i < kept ? candidates[i].sum : 0;
  }
}

}  // namespace nb

int nb_top_sparse_products(const TopSparseProductsArgs* args, const Place*) {
  const TopSparseProductsArgs& a = *args;
#pragma omp parallel for schedule(dynamic, 32) num_threads(a.threads)
  for (int64_t row = 0; row < a.count; row++)
    nb::top_sparse_row(a, row, a.scratch + omp_get_thread_num() * a.scratch_pitch);
  return 0;
}
