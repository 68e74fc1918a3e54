// The recommender's kernels. backends/families/training/ mirrors these structures.
// Matrices are row-major float32.
#pragma once

#include "../abi.h"

// One step of torch.optim.Adam; the two bias corrections are folded in by the caller.
struct Adam {
  float* mean;  // null: no step
  float* variance;
  const int32_t* uses;  // the gradient of row r gains decay * uses[r] * parameter[r]
  double decay;
  double step_size;       // lr / (1 - beta1^t)
  double variance_scale;  // 1 / sqrt(1 - beta2^t)
};

// out[r] = sum(weight[e] * x[column[e]] for e in row r) + z[r]
// With `adam`, that sum is the gradient, and `out` is the parameter that takes the step.
// A mask is one int32 a row, nonzero for live; null means that every row is live.
struct SpmmArgs {
  Csr graph;
  const float* x;
  const float* z;  // may be null, x or out
  float* out;      // never x
  int64_t width;
  const int32_t* x_mask;    // other rows of x count as zero and are not read
  const int32_t* z_mask;    // the same for z
  const int32_t* out_mask;  // other rows of out are left as they are
  Adam adam;
};

// Triples are [count, 3]: the rows of a user, of an item they have and of one they lack.
// margin[t] = scale * <output[user], output[negative] - output[positive]>
// squares[t] = the sum of squares of the triple's three rows of `table`
struct BprLossArgs {
  const float* output;
  const float* table;
  const int32_t* triples;
  float* margin;
  float* squares;
  int64_t count;
  int64_t width;
  double scale;
};

// The batch's rows of `gradient` become
//   scale * sum(sigmoid(margin[t]) * d<user, negative - positive> / d row),
// added in the order of the triples. Other rows are left as they are.
struct BprGradientArgs {
  const float* output;
  const int32_t* triples;
  const int32_t* order;  // [3 * count]: the stable argsort of the flattened triples
  const float* margin;
  float* gradient;
  int64_t count;
  int64_t width;
  double scale;
};

// Triples first .. first + count - 1 of the endless sequence that `seed` names.
struct SampleArgs {
  Csr seen;              // users by items, without repeated entries
  const int32_t* users;  // those with at least one item and at least one missing
  int32_t* triples;      // an item's row is seen.rows + its number
  int64_t num_users;
  int64_t num_items;
  uint64_t seed;
  int64_t first;
  int64_t count;
};

// best[i] = the k best columns of scores[i] that row users[i] of `seen` lacks. Ties go to the
// lower column. NaN and -inf are never chosen, and a short list is padded with -1.
struct TopKArgs {
  Csr seen;
  const float* scores;
  const int32_t* users;
  int32_t* best;  // [count, k]
  int64_t count;
  int64_t num_items;
  int64_t stride;  // floats from one row of scores to the next; 0 shares one row
  int64_t k;
};

// The same for the dot products of users and items, which are never stored. On the CPU only.
struct TopProductsArgs {
  Csr seen;
  const float* panels;  // [ceil(count / kPanel), width, kPanel]: the users' vectors, transposed
  const float* items;   // [num_items, width]
  const int32_t* users;
  uint64_t* best;  // [count, k]: heaps of keys, and in the end their columns as int64
  int64_t count;
  int64_t num_items;
  int64_t width;
  int64_t k;
};

// A CPU kernel with `threads` runs on so many, each with `scratch_pitch` elements of `scratch`;
// its launch in Python says how many it needs.

// Pairs begin .. end - 1 of a batch of `count` are cut into groups. For pairs i and j of a group,
//   logit[i, j] = cosine(user i, item j) / temperature + bias[j] + (i == j ? own_bias : 0)
//   losses[i] = -log softmax(logit[i])[i]
// and `gradients` are those of sum(losses) / count by each pair's two rows of `output`.
// On a GPU the groups are whole, and the caller's matrix products go between three kernels:
//   nb_unit_rows sets `units` and `inverse_norms`; logits = users items^T, for each group;
//   nb_softmax_loss makes `logits` their own gradient; sums = (logits items, logits^T users);
//   nb_unit_gradients sets `gradients`.
struct SoftmaxLossArgs {
  const float* output;
  const int32_t* pairs;  // [count, 2]
  const float* bias;
  float* losses;
  float* gradients;  // [count, 2, width]
  float* units;          // [2, end - begin, width]: the users' rows of length 1, then the items'
  float* inverse_norms;  // [2, end - begin]
  float* logits;         // [end - begin, group]
  const float* sums;     // like `units`
  float* scratch;
  int64_t scratch_pitch;
  int64_t threads;
  int64_t count;
  int64_t width;
  int64_t group;
  int64_t begin;
  int64_t end;
  double temperature;
  double own_bias;
};

// out[r] = sum(values[s] for the slots s with rows[s] == r). Other rows are left as they are.
struct SumSlotsArgs {
  const float* values;
  const int32_t* rows;
  const int32_t* order;  // the stable argsort of `rows`
  float* out;
  int64_t count;
  int64_t width;
};

// As TopKArgs, for scores[i, j] = double((left right)[users[i], j]) * scale[j]. CPU only.
struct TopSparseProductsArgs {
  Csr left;
  Csr right;
  Csr seen;
  const int32_t* users;
  const double* scale;  // may be null
  int32_t* best;
  float* sums;    // [count, k]: the unscaled scores of `best`, or 0
  char* scratch;  // zeros
  int64_t scratch_pitch;
  int64_t threads;
  int64_t count;
  int64_t num_items;
  int64_t k;
  int64_t positive_only;
};

extern "C" {
int nb_spmm(const SpmmArgs* args, const Place* place);
int nb_bpr_loss(const BprLossArgs* args, const Place* place);
int nb_bpr_gradient(const BprGradientArgs* args, const Place* place);
int nb_sample(const SampleArgs* args, const Place* place);
int nb_top_k(const TopKArgs* args, const Place* place);
int nb_top_products(const TopProductsArgs* args, const Place* place);
int nb_unit_rows(const SoftmaxLossArgs* args, const Place* place);
int nb_softmax_loss(const SoftmaxLossArgs* args, const Place* place);
int nb_unit_gradients(const SoftmaxLossArgs* args, const Place* place);
int nb_sum_slots(const SumSlotsArgs* args, const Place* place);
int nb_top_sparse_products(const TopSparseProductsArgs* args, const Place* place);
}
