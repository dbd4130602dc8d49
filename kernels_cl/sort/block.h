// A GPU's work-group merges BLOCK entries in local memory, and each work-item makes TERMS of them.

#define BLOCK (ITEMS * TERMS)
// The gaps spread neighbouring work-items' entries over the banks.
#define SLOT(at) block[(at) + (uint)(at) / TERMS]
#define DECLARE_BLOCK local Entry block[BLOCK + ITEMS]

// From number `start` on, of the merger of the runs from `a` to `b` and from there to `end`.
INLINE void merge_terms(Entry *own, local const Entry *block, int a, int b, int end, int start) {
    int low = start - MIN(start, end - b);
    for (int high = MIN(start, b - a); low < high;) {
        const int middle = (low + high) / 2;
        const Entry x = SLOT(a + middle), y = SLOT(b + start - middle - 1);
        if (IS_BEFORE(x, y)) low = middle + 1;
        else high = middle;
    }
    int i = a + low, j = b + start - low;
    Entry x = i < b ? SLOT(i) : ENDLESS, y = j < end ? SLOT(j) : ENDLESS;
    UNROLL for (int n = 0; n < TERMS; n++) {
        const bool is_first = IS_BEFORE(x, y);
        own[n] = is_first ? x : y;
        i += is_first, j += !is_first;
        const int at = is_first ? i : j;
        const Entry next = at < (is_first ? b : end) ? SLOT(at) : ENDLESS;
        x = is_first ? next : x, y = is_first ? y : next;
    }
}

INLINE void put_back(local Entry *block, const Entry *own) {
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int n = 0; n < TERMS; n++) block[get_local_id(0) * (TERMS + 1) + n] = own[n];
    barrier(CLK_LOCAL_MEM_FENCE);
}
