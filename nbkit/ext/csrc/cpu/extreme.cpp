// nb_aggregate for max and min.
#define NB_EXTREME 1
#include "aggregate.h"
