// Searches in batches of point clouds. backends/families/points/ mirrors this structure.
#pragma once

#include "../abi.h"

// A query searches the points of its own cloud. A point or query that is not finite is near nothing.
// Query q fills found[offsets[q] ..], never past offsets[q + 1], with rows of `points`.
struct SearchArgs {
  const void* points;  // [rows, width], float or double
  const void* queries;
  const int64_t* ptr;  // [clouds + 1]: the row at which each cloud begins
  const int64_t* query_ptr;
  const int64_t* offsets;
  int64_t* found;
  int64_t* counts;  // for each query: how many it found, at most `most`, whether or not they fit
  int64_t clouds;
  int64_t width;
  int64_t is_double;
  int64_t most;
  int64_t skip_same_row;  // radius only
  double r_squared;       // radius only
};

extern "C" {
// The `most` nearest points, from the nearest; the lower row wins a tie. They must all fit.
int nb_knn(const SearchArgs* args, const Place* place);
// The `most` lowest rows among the points that are closer than r, in order.
int nb_radius(const SearchArgs* args, const Place* place);
}
