// Graph attention. backends/families/attention.py mirrors this structure.
// There is at least one edge, and fewer than 2^31.
//
// For an edge e from u to v, and for each head:
//   score     kDotScore: constant * query[v] . key[u]
//             kGat:      leaky_relu(query[v] + key[u]), whose negative slope is `constant`
//             kGatv2:    vector . leaky_relu(query[v] + key[u])
//   weight    exp(score - highest[v]) * reciprocal[v], which is the softmax over v's edges
//   out[v]    the sum of weight * factor[e] * value[u]
// and, backwards:
//   change    factor[e] * gradient[v] . value[u]
//   expected  the sum over v's edges of weight * change
//   the score's gradient is weight * (change - expected[v])
//
// leaky_relu(z) is z times its slope at z. So with T, a node's sum of the score's gradient times
// that slope, the node's own gradient is vector * T and its share of the vector's is own * T.
#pragma once

#include "../operators.h"

enum Score { kDotScore, kGat, kGatv2 };

struct AttentionArgs {
  Rows rows;              // by destination, except in nb_attention_by_source
  const int32_t* others;  // each slot's node at the other end
  const Value* query;
  const Value* key;
  const Value* value;
  const Value* vector;  // kGatv2 only
  const Value* factor;  // null stands for 1
  float* normalizers;   // [destinations, heads, 2]: highest and reciprocal, which nb_attend writes
  Value* out;
  const Value* gradient;  // of out
  float* expected;        // [destinations, heads], written by destination and read by source
  Value* by_own;          // the gradient of query by destination, and of key by source
  Value* by_value;        // by source
  Value* by_factor;       // by destination; may be null
  float* vector_shares;   // kGatv2 only: [shares, heads, key_width], for the caller to add up
  int64_t rows_per_share;  // 1 on a GPU
  int64_t heads;
  int64_t key_width;  // 1 for kGat
  int64_t value_width;
  int64_t score;
  double constant;
};

extern "C" {
int nb_attend(const AttentionArgs* args, const Place* place);
int nb_attention_by_destination(const AttentionArgs* args, const Place* place);
int nb_attention_by_source(const AttentionArgs* args, const Place* place);
}
