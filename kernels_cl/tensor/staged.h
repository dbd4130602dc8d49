// The main loop of a 16-bit tile whose operands both come through local memory, with wgmma. Nothing
// is packed: chunks are copied as they lie, into blocks of 64 lines that are swizzled as in lines.h.
//
// A line has 64 terms of a row, or where its operand is `turned`, one term of 64 rows. A stage has
// the blocks of the rows and then those of the columns. A work-item copies one chunk of every
// LINES-th line. The kernel first defines its `Reader`, and `copy_step`, which starts those copies.
//
// With an OVERLAP, one step's products still run while the next is issued, so two stages are in use
// at a time. Without, another group of the unit fills the gap, and one more stage is on its way.

#define AHEAD (STAGES - 1 - OVERLAP)

INLINE void refill(Reader *reader, local uint4 *memory, int step, int steps, const int turned) {
    const uint item = get_local_id(0), stage = (uint)step % STAGES * STAGE_CHUNKS;
    if (step < steps) copy_step(reader, memory + stage + CHUNK_AT(item / 8, item % 8), turned);
    COMMIT_COPIES;
}

// `sums` is by [column / 8][row][column % 2]. Lane 4 g + t has rows g and g + 8 of its warp's 16.
INLINE void stash(local uint4 *memory, const float *sums) {
    const uint item = get_local_id(0), row = item / 32 * 16 + item % 32 / 4;
    local float2 *to = (local float2 *)memory + row * PITCH(false) / 2 + item % 4;
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(eight, TILE_N / 8) EACH(i, 2)
        to[4 * i * PITCH(false) + 4 * eight] =
            (float2)(sums[4 * eight + 2 * i], sums[4 * eight + 2 * i + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Leaves the sums as results.h takes them.
INLINE void multiply_staged(Reader *reader, local uint4 *memory, int steps, const int turned,
                            global ulong *counts, uint tile) {
    float sums[TILE_N / 2];
    const uint rows = get_local_id(0) / 128 * BLOCK_CHUNKS;
    NO_UNROLL for (int step = 0; step < AHEAD; step++) refill(reader, memory, step, steps, turned);
    open_count(counts, tile);
    EACH(i, TILE_N / 2) sums[i] = 0;
    int step = 0;
    NO_UNROLL do {
        const uint stage = (uint)step % STAGES * STAGE_CHUNKS;
        WAIT_FOR_COPIES(AHEAD - 1);
        PUBLISH_STORES;
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH(i, TILE_N / 2) HOLD_SUM(sums[i]);
        START_PRODUCTS;
        EACH(n, 4)
            multiply_blocks(sums, memory, stage + rows + n * (turned & 1 ? 128 : 2),
                            stage + 8 * TILE_M + n * (turned & 2 ? 128 : 2), turned);
        COMMIT_PRODUCTS;
        refill(reader, memory, step + AHEAD, steps, turned);
        if (OVERLAP) WAIT_FOR_PRODUCTS(1);
        else WAIT_FOR_PRODUCTS(0);
    } while (++step < steps);
    WAIT_FOR_PRODUCTS(0);
    EACH(i, TILE_N / 2) HOLD_SUM(sums[i]);
    stash(memory, sums);
}
