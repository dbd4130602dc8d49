// Keys come in blocks. A tile of queries skips those that it can't see, if they are all finite:
// an infinity or a NaN would reach its results through a weight of 0, as it does in NumPy's.
//
// So an earlier launch flags each block that has one. Heads that share their keys share the flags.

#define KEYS 64

// By a whole work-group, with `k` and `v` at the block's batch.
INLINE void flag_block(global const stored *k, global const stored *v, global uchar *flag,
                       int block, const Attention p) {
    const int item = get_local_id(0), end = MIN(p.keys, (block + 1) * KEYS);
    if (item == 0) *flag = 0;
    barrier(CLK_GLOBAL_MEM_FENCE);
    real zero = 0;
    for (int d = item % 32; d < p.out_width; d += 32)
        _Pragma("unroll 8") for (int j = block * KEYS + item / 32; j < end; j += ITEMS / 32)
            zero += 0 * LOAD(v + j * p.v.down + d * p.v.across);
    for (int d = item % 32; d < p.width * p.adds; d += 32)
        _Pragma("unroll 8") for (int j = block * KEYS + item / 32; j < end; j += ITEMS / 32)
            zero += 0 * LOAD(k + j * p.k.down + d * p.k.across);
    if (zero != 0) *flag = 1;
}

// How many of them the queries up to this one have to read. `first` is their batch's first flag.
INLINE int blocks_for(int query, global const uchar *flags, long first, const Attention p) {
    const int all = CEIL_DIV(p.keys, KEYS), seen = CEIL_DIV(KEYS_FOR(query), KEYS);
    if (!flags) return all;
    uint flagged = 0;
    _Pragma("unroll 8") for (int block = seen; block < all; block++)
        flagged |= flags[first + block];
    return flagged ? all : seen;
}
