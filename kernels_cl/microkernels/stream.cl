// Reads `count` vectors, `passes` times over, and writes next to nothing. A work-group takes one
// stretch of them, and each pass shifts the stretches, so that no group's own cache serves it.

#include "types.h"

typedef JOIN(REAL, WIDTH) lanes;

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void stream(
    global const lanes *a, global lanes *out, const int count, const int passes) {
    const int groups = get_num_groups(0), stretch = count / groups;
    lanes sums[4] = {(lanes)(0), (lanes)(0), (lanes)(0), (lanes)(0)};
    for (int pass = 0; pass < passes; pass++) {
        global const lanes *from = a + (long)((get_group_id(0) + pass) % groups) * stretch;
        for (int at = get_local_id(0); at < stretch / 4; at += ITEMS)
            UNROLL for (int s = 0; s < 4; s++) sums[s] += from[at + s * (stretch / 4)];
    }
    out[get_global_id(0)] = sums[0] + sums[1] + sums[2] + sums[3];
}
