// match on the CPU; families/matching.h has the contract. Each turn depends on those before it.
#include "../families/matching.h"

int nb_match(const MatchArgs* args, const Place*) {
  const MatchArgs& a = *args;
  for (int64_t turn = 0; turn < a.nodes; ++turn) {
    const int64_t node = a.order[turn];
    if (a.partners[node] >= 0) continue;
    int64_t partner = node;
    double heaviest = 0;
    for (int64_t edge = a.rowptr[node]; edge < a.rowptr[node + 1]; ++edge) {
      if (a.partners[a.col[edge]] >= 0) continue;
      if (a.weight ? a.weight[edge] >= heaviest : partner == node) {
        partner = a.col[edge];
        if (a.weight) heaviest = a.weight[edge];
      }
    }
    a.partners[node] = partner;
    a.partners[partner] = node;
  }
  return 0;
}
