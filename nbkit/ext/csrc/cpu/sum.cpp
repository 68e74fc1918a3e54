// nb_aggregate for sum and mean.
#define NB_EXTREME 0
#include "aggregate.h"
