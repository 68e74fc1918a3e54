// The steps of neighbour sampling that the CPU and GPU kernels share, so that both pick the same
// edges. backends/families/sampling/ has the same in plain torch.
#pragma once

#include "families/sampling.h"
#include "formulas.h"

namespace nb {

NB_INLINE int64_t integer_at(const Vector& vector, int64_t i) {
  if (vector.bytes == 8) return static_cast<const int64_t*>(vector.data)[i];
  return static_cast<const int32_t*>(vector.data)[i];
}

NB_INLINE int64_t edge_id(const PickArgs& a, int64_t slot) {
  return a.edge_ids.data ? integer_at(a.edge_ids, slot) : slot;
}

struct Slots {
  int64_t begin, degree;  // the degree is kRefused if the node or its offsets are out of range
};

NB_INLINE Slots slots_of(const PickArgs& a, int64_t row) {
  const int64_t node = a.nodes[row];
  if (node < 0 || node >= a.offsets.length - 1) return {0, kRefused};
  const int64_t begin = integer_at(a.offsets, node), end = integer_at(a.offsets, node + 1);
  if (begin < 0 || end < begin || end > a.neighbors.length) return {0, kRefused};
  return {begin, end - begin < kRefused ? end - begin : kRefused};
}

// How many edges are picked among so many candidates.
NB_INLINE int64_t picks_among(const PickArgs& a, int64_t candidates) {
  if (a.fanout < 0 || candidates == 0 || candidates == kRefused) return candidates;
  return a.replace || a.fanout < candidates ? a.fanout : candidates;
}

// Each row has its own run of the key's sequence, so the split among threads does not matter.
NB_INLINE int64_t draw_for(const PickArgs& a, int64_t row, int64_t j, int64_t bound) {
  return draw(a.key, (row << 32) + j, bound);
}

// Writes the row's picks to `edges`, as slots. Without replacement this is Floyd's algorithm, which
// makes one draw for each pick however long the row is.
NB_INLINE void pick_uniformly(const PickArgs& a, int64_t row) {
  const Slots slots = slots_of(a, row);
  const int64_t first = a.starts[row], count = a.starts[row + 1] - first;
  int64_t* picks = a.edges + first;
  for (int64_t j = 0; j < count; j++) a.owners[first + j] = row;
  if (a.replace && a.fanout >= 0) {
    for (int64_t j = 0; j < count; j++) picks[j] = slots.begin + draw_for(a, row, j, slots.degree);
  } else if (count == slots.degree) {
    for (int64_t j = 0; j < count; j++) picks[j] = slots.begin + j;
  } else {
    uint64_t seen = 0;  // a bit for each pick, modulo 64; in a short row that settles the matter
    for (int64_t j = 0; j < count; j++) {
      const int64_t last = slots.degree - count + j, drawn = draw_for(a, row, j, last + 1);
      int64_t is_taken = seen >> (drawn & 63) & 1;
      if (slots.degree > 64 && is_taken) {
        is_taken = 0;
        for (int64_t i = 0; i < j; i++) is_taken |= picks[i] == slots.begin + drawn;
      }
      const int64_t pick = drawn + is_taken * (last - drawn);
      seen |= uint64_t(1) << (pick & 63);
      picks[j] = slots.begin + pick;
    }
  }
}

// Turns a pick from a slot into an edge id and a neighbour.
NB_INLINE void follow(const PickArgs& a, int64_t pick) {
  const int64_t slot = a.edges[pick];
  a.found[pick] = integer_at(a.neighbors, slot);
  a.edges[pick] = edge_id(a, slot);
}

// Where the search for a node begins in the hash table.
NB_INLINE int64_t home_of(const RelabelArgs& a, int64_t node, int64_t root) {
  return int64_t(mix(uint64_t(node) + (uint64_t(root) << 32)) & uint64_t(a.capacity - 1));
}

}  // namespace nb
