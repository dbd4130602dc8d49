// Split-K in one launch. The groups of a tile leave their sums in `partial` and count themselves.
// The last to come adds them all up, in their order, so no group waits and the bits never vary.
//
// Scratch memory starts as anything. So a count is marked, with bits that are two odd NaNs as
// floats. The first group to find no mark sets the count to 0, and the last takes the mark away.

#define COUNTING 0xffa7c3e97f8b5d00UL
#define COUNT_BITS 255

// `counts` is null where the groups don't join. This comes while they wait for their first lines.
INLINE void open_count(global ulong *counts, uint tile) {
    if (counts && get_local_id(0) == 0) {
        const ulong found = *(volatile global ulong *)(counts + tile);
        if ((found ^ COUNTING) > COUNT_BITS) replace_if(counts + tile, found, COUNTING);
    }
}

// Whether this group is the last. Its stashed sums are then the whole ones.
INLINE bool joined(const Fours own, global float *partial, global ulong *counts, uint tile,
                   int split, int splits, local ulong *found) {
    const uint item = get_local_id(0);
    global float4 *parts = (global float4 *)partial + (long)tile * splits * FOURS * ITEMS + item;
    _Pragma("unroll 4") for (int n = 0; n < FOURS; n++)
        parts[(split * FOURS + n) * ITEMS] = own.sums[n * own.apart];
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (item == 0) *found = count_up(counts + tile);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if ((*found & COUNT_BITS) != splits - 1) return false;
    if (item == 0) counts[tile] = 0;
    NO_UNROLL for (int n = 0; n < FOURS; n += FOURS_IN_FLIGHT) {
        float4 x[FOURS_IN_FLIGHT];
        EACH(u, FOURS_IN_FLIGHT) x[u] = parts[(n + u) * ITEMS];
        _Pragma("unroll 2") for (int s = 1; s < splits; s++)
            EACH(u, FOURS_IN_FLIGHT) x[u] = plus(x[u], parts[(s * FOURS + n + u) * ITEMS]);
        EACH(u, FOURS_IN_FLIGHT) own.sums[(n + u) * own.apart] = x[u];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return true;
}
