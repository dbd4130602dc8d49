// Multiply-adds and nothing else: CHAINS independent chains of WIDTH lanes in each work-item. With
// no rounds it is the empty kernel, and it takes five buffers as a typical launch does: each costs
// a driver time.

#include "types.h"

#if WIDTH == 1
typedef real lanes;
#else
typedef JOIN(REAL, WIDTH) lanes;
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void arithmetic(
    global const lanes *a, global const lanes *b, global const lanes *bias,
    global const lanes *residual, global lanes *out, const int rounds) {
    if (rounds == 0) return;
    const lanes x = a[0], y = b[0];
    lanes chains[CHAINS];
    UNROLL for (int c = 0; c < CHAINS; c++) chains[c] = a[c] + (real)get_local_id(0);
    _Pragma("unroll 16") for (int round = 0; round < rounds; round++)
        UNROLL for (int c = 0; c < CHAINS; c++) chains[c] = chains[c] * x + y;
    UNROLL for (int c = 1; c < CHAINS; c++) chains[0] += chains[c];
    out[get_global_id(0)] = chains[0];
}
