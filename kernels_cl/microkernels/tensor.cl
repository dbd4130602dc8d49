// Products on the tensor cores and nothing else: one step of a tile on zeros, again and again.

#include "types.h"
#include "tensor/lines.h"
#include "tensor/ptx.h"
#include "tensor/step.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tensor(
    global const uint *a, global const uint *b, global const uint *bias,
    global const uint *residual, global float *out, const int rounds) {
    DECLARE_MEMORY(STAGE_CHUNKS)
    EACH(i, STAGE_CHUNKS / ITEMS) memory[i * ITEMS + get_local_id(0)] = (uint4)(0, 0, 0, 0);
    PUBLISH_STORES;
    barrier(CLK_LOCAL_MEM_FENCE);
    Words words;
    EACH(block, BLOCKS) EACH(i, 16) words.of[0][block][i] = a[16 * block + i];
    Sums sums;
    clear(&sums);
    NO_UNROLL for (int round = 0; round < rounds; round++) {
        start_step(&sums, &words, memory, 0, true);
        end_step(&sums, &words, true);
    }
    float total = 0;
    EACH(block, BLOCKS) EACH(i, TILE_N / 2) total += sums.of[block][i];
    out[get_group_id(0) * ITEMS + get_local_id(0)] = total;
}
