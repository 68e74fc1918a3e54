// Reductions of rows in the order given, with nothing sorted first. backends/families/scatter.py
// mirrors these structures.
#pragma once

#include "../abi.h"

struct ExtremesArgs {
  const float* values;   // [rows, width]
  const int64_t* index;  // each row's group
  float* best;           // [groups, width], which holds the values to beat
  int64_t* winners;      // the same shape; written only where a row beats `best`
  int64_t rows;
  int64_t width;
  int64_t is_min;
};

// Only a strictly better value wins, so the first of equals stays and NaN never wins.
extern "C" int nb_extremes(const ExtremesArgs* args, const Place* place);

struct SegmentSumsArgs {
  const float* values;     // [rows, width]
  const int64_t* offsets;  // [segments + 1]
  float* sums;             // [segments, width], zeros at the start
  int64_t segments;
  int64_t width;
};

// Each segment's rows are added in order.
extern "C" int nb_segment_sums(const SegmentSumsArgs* args, const Place* place);
