// Moves the sums of step.h to where results.h takes them from. The kernel first defines
// `factor_of`, which reads one term of a row again.

#if PLANES == 2

// One sum by a plain loop. The feed has gone LEAD steps past its last.
INLINE float plain_sum(const Reader *reader, const Feed *feed, const int row, int column) {
    global const uint4 *lines = feed->lines - (feed->steps + LEAD) * PLANES * feed->plane;
    float sum = 0;
    NO_UNROLL for (int step = 0; step < feed->steps && sum == sum; step++) {
        NO_UNROLL for (int chunk = 0; chunk < 8; chunk++) {
            global const uint *high = (global const uint *)(lines + CHUNK_AT(column, chunk));
            EACH(lane, 4) {
                const int term = step * STEP_TERMS + TERM_OF(chunk, lane);
                sum += factor_of(reader, row, term) *
                       unpacked(high[lane], high[4 * feed->plane + lane]);
            }
        }
        lines += PLANES * feed->plane;
    }
    return sum;
}

// Split factors make a sum infinite or NaN if one of them is, or is too large to be raised. The
// work-item then takes that sum again. `to` is where it stashed its first.
INLINE void mend(local float *to, const Sums *sums, bool turned, const Reader *reader,
                 const Feed *feed) {
    float zero = 0;
    EACH(block, BLOCKS) EACH(i, TILE_N / 2) zero += sums->of[block][i] * 0;
    if (zero == 0) return;
    EACH(row, ROWS) NO_UNROLL for (int i = 0; i < TILE_N / 4; i++) {
        const int down = ROW_OF(0, row), across = i / 2 * 8 + i % 2;
        local float *sum =
            to + (turned ? across * PITCH(true) + down : down * PITCH(false) + across);
        if (!is_finite(*sum)) *sum = plain_sum(reader, feed, row, get_local_id(0) % 4 * 2 + across);
    }
}

#endif

INLINE void stash(local uint4 *memory, const Sums *sums, bool turned, const Reader *reader,
                  const Feed *feed) {
    const uint item = get_local_id(0), row = ROW_OF(item, 0), column = item % 4 * 2;
    local float2 *to = (local float2 *)memory;
    to += (turned ? column * PITCH(true) + row : row * PITCH(false) + column) / 2;
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(block, BLOCKS) EACH(eight, TILE_N / 8) EACH(i, 2) {
        const float *d = sums->of[block] + 4 * eight;
        if (turned) to[(8 * eight + i) * PITCH(true) / 2 + 8 * block] = (float2)(d[i], d[i + 2]);
        else to[(16 * block + i) * PITCH(false) / 2 + 4 * eight] = (float2)(d[2 * i], d[2 * i + 1]);
    }
#if PLANES == 2
    mend((local float *)to, sums, turned, reader, feed);
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
}
