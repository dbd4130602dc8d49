// A GPU's work-group goes through a part of one line, TERMS neighbours for each item at a step.

#include "scan.h"

// The fold of the values of the items before this one. `total` becomes that of them all.
INLINE element before_mine(const int fold, element mine, local element *shared, element *total) {
    const int item = get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    shared[item] = mine;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int apart = 1; apart < ITEMS; apart *= 2) {
        if (item >= apart) mine = folded(fold, shared[item - apart], mine);
        barrier(CLK_LOCAL_MEM_FENCE);
        shared[item] = mine;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    *total = shared[ITEMS - 1];
    return item ? shared[item - 1] : neutral(fold);
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void scan_teams(SCAN_ARGUMENTS) {
    local element shared[ITEMS];
    const int item = get_local_id(0), fold = s.fold;
    const long task = get_group_id(0), part = task % s.parts, column = task / s.parts % s.inner;
    const long outer = task / s.parts / s.inner;
    const long end = MIN(s.length, (part + 1) * s.part_length);
    const long own = outer * s.parts * s.inner + column;
    x += s.offset + outer * s.x_outer + column * s.x_inner;

    element carried = neutral(fold), total;
    for (long before = item; out && before < part; before += ITEMS)
        carried = folded(fold, carried, totals[own + before * s.inner]);
    before_mine(fold, carried, shared, &carried);

    for (long start = part * s.part_length; start < end; start += ITEMS * TERMS) {
        const long first = start + item * TERMS;
        element sums[TERMS], sum = neutral(fold);
        UNROLL for (int i = 0; i < TERMS; i++)
            sums[i] = sum = first + i < end ? folded(fold, sum, x[(first + i) * s.x_along]) : sum;
        const element base = folded(fold, carried, before_mine(fold, sum, shared, &total));
        UNROLL for (int i = 0; i < TERMS; i++)
            if (out && first + i < end)
                out[(outer * s.length + first + i) * s.inner + column] = folded(fold, base, sums[i]);
        carried = folded(fold, carried, total);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (!out && item == 0) totals[own + part * s.inner] = carried;
}
