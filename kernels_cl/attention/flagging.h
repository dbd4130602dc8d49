// Writes a flag of blocks.h.

#include "attention/fours.h"

#define ADD_ZEROS(x, width)                                                            \
    for (int d = item % 16 * 4; d < (width); d += 64)                                  \
        UNROLL for (int j = 0; j < KEYS; j += ITEMS / 16)                              \
            zeros += 0 * FOUR(x, MIN(block * KEYS + j + item / 16, p.keys - 1), d, width)

// By a whole work-group, with `k` and `v` at the block's batch.
INLINE void flag_block(global const stored *k, global const stored *v, global uchar *flag,
                       int block, const Attention p) {
    const int item = get_local_id(0);
    if (item == 0) *flag = 0;
    real4 zeros = 0;
    ADD_ZEROS(v, p.out_width);
    if (p.adds) ADD_ZEROS(k, p.width);
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (zeros.x + zeros.y + zeros.z + zeros.w != 0) *flag = 1;
}
