// Greedy matching. backends/families/matching.py mirrors this structure.
#pragma once

#include "../abi.h"

struct MatchArgs {
  const int64_t* rowptr;  // [nodes + 1]
  const int64_t* col;
  const double* weight;  // for each edge, or null
  const int64_t* order;  // the nodes, as they take turns
  int64_t* partners;     // -1 for every node at the start
  int64_t nodes;
};

// An unmatched node takes its first unmatched neighbor or, with weights, the last of the heaviest
// that is not negative. A node that finds none is its own partner.
extern "C" int nb_match(const MatchArgs* args, const Place* place);
