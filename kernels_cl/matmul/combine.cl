// The second launch of a split product: adds up the partial sums, always in the same order, and
// applies the epilogue. A work-group is ITEMS work-items, in TEAMS teams that share the splits.

#include "types.h"
#include "epilogue.h"
#include "product.h"

#define TEAM (ITEMS / TEAMS)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void combine(PRODUCT_ARGUMENTS) {
    const uint item = get_local_id(0);
    // Only small results are split, so 32 bits count them.
    const uint matrix = p.m * p.n, results = matrix * p.batches;
    const uint at = get_group_id(0) * TEAM + item % TEAM;

    real sum = 0;
    if (at < results) {
        _Pragma("unroll 8") for (int split = item / TEAM; split < p.splits; split += TEAMS)
            sum += partial[(long)split * results + at];
    }
#if TEAMS > 1
    local real sums[ITEMS];
    sums[item] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < TEAM) {
        UNROLL for (int team = 1; team < TEAMS; team++) sum += sums[team * TEAM + item];
    }
#endif
    if (item < TEAM && at < results) {
        const int batch = at / matrix, row = at % matrix / p.n, column = at % p.n;
        SEEK_RESULTS(batch, 0);
        FINISH(sum, row, column);
    }
}
