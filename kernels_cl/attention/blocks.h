// Keys come in blocks. A tile of queries skips those that it can't see, if they are all finite:
// an infinity or a NaN would reach its results through a weight of 0, as it does in NumPy's.
//
// So an earlier launch flags each block that has one. Heads that share their keys share the flags.

#define KEYS 64

// How many of them the queries up to this one have to read. `first` is their batch's first flag.
INLINE int blocks_for(int query, global const uchar *flags, long first, const Attention p) {
    const int all = CEIL_DIV(p.keys, KEYS), seen = CEIL_DIV(KEYS_FOR(query), KEYS);
    if (!flags) return all;
    uint flagged = 0;
    _Pragma("unroll 8") for (int block = seen; block < all; block++)
        flagged |= flags[first + block];
    return flagged ? all : seen;
}
