// Pick edges of some rows, and number the nodes that they reach.
// backends/families/sampling/ mirrors these structures.
//
// A caller's graph is too large to check for every batch, so these kernels do not trust the
// contents of its arrays. They check what they follow, and report a fault as a count of kRefused
// or more.
#pragma once

#include "../abi.h"

constexpr int64_t kRefused = int64_t(1) << 31;

// A vector in its owner's dtype, which `bytes` tells apart. Converting it would cost more than
// sampling from it.
struct Vector {
  const void* data;
  int64_t length;
  int64_t bytes;
};

// Row i is node nodes[i], whose edges fill slots offsets[node] .. offsets[node + 1].
// The count fills `starts`. The pick then writes row i's edges at starts[i] .. starts[i + 1].
struct PickArgs {
  Vector offsets;
  Vector neighbors;  // by slot
  Vector edge_ids;   // by slot; if it is null, an edge's id is its slot
  Vector weights;    // by id: bytes, floats or doubles; if it is null, all are 1
  double zero_weight;  // what a weight of 0 counts as
  const int64_t* nodes;
  int64_t rows;
  int64_t fanout;  // -1 for all
  int64_t replace;
  uint64_t key;
  int64_t* starts;  // [rows + 1]
  int64_t* totals;  // scratch for a GPU: one for each block of rows + 1
  int64_t* owners;  // for each picked edge: its row,
  int64_t* edges;   // its id,
  int64_t* found;   // and its neighbour
};

// nodes[0, known) are numbered by their places. Each of `found` is replaced by the number of the
// first node equal to it, and is appended if there is none. With roots, a node is a pair.
struct RelabelArgs {
  int64_t* nodes;  // [known + room]
  int64_t* roots;  // the same, or null
  int64_t known;
  int64_t* found;  // [room]
  const int64_t* found_roots;
  const int64_t* count;  // how many of `found` there are; null for `room`
  int64_t room;
  int32_t* table;    // scratch
  int64_t capacity;  // of the table: a power of two above known + room
  int32_t* entries;  // scratch for a GPU: [room]
  int64_t* ranks;    // scratch for a GPU: [room + 1]
  int64_t* totals;   // scratch for a GPU, as in PickArgs
  int64_t* sizes;    // count * 2^32 + the number of nodes, so that one read gets both; or -1
};

extern "C" {
int nb_count_edges(const PickArgs* args, const Place* place);
int nb_pick_edges(const PickArgs* args, const Place* place);
int nb_count_weighted_edges(const PickArgs* args, const Place* place);
int nb_pick_weighted_edges(const PickArgs* args, const Place* place);
int nb_relabel(const RelabelArgs* args, const Place* place);
}
