// A line may be cut into parts. A first launch, with no `out`, then leaves the fold of each in
// `totals`, as [outer][part][inner]. The second starts each part from those before it.

#include "elements.h"

typedef struct {
    long offset, x_outer, x_along, x_inner, outer, length, inner, parts, part_length, each, fold;
} Scan;

#define SCAN_ARGUMENTS global const element *x, global element *totals, global element *out, const Scan s
