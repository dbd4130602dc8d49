// How a tile's sums leave: through the local memory that held its lines.
//
// There they lie as the result does, by rows or `turned` by columns. A work-item takes a strip of
// them across that direction, so that neighbours store neighbours. The kernel first defines
// `factor_of`, which reads one term of a row again.

#define SUMS_CHUNKS ((TILE_M + 4) * (TILE_N + 4) / 4)
#define LOCAL_CHUNKS (STAGES * STAGE_CHUNKS > SUMS_CHUNKS ? STAGES * STAGE_CHUNKS : SUMS_CHUNKS)

// A work-item finishes this many results together, so that it waits once for all their addends.
#define IN_FLIGHT 8

#if PLANES == 2

// One sum by a plain loop. The feed has gone STAGES - 1 steps past its last.
INLINE float plain_sum(const Reader *reader, const Feed *feed, const int row, int column) {
    global const uint4 *lines = feed->lines - (feed->steps + STAGES - 1) * PLANES * feed->plane;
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
            to + (turned ? across * (TILE_M + 4) + down : down * (TILE_N + 4) + across);
        if (!is_finite(*sum)) *sum = plain_sum(reader, feed, row, get_local_id(0) % 4 * 2 + across);
    }
}

#endif

INLINE void stash(local uint4 *memory, const Sums *sums, bool turned, const Reader *reader,
                  const Feed *feed) {
    const uint item = get_local_id(0), row = ROW_OF(item, 0), column = item % 4 * 2;
    local float2 *to = (local float2 *)memory;
    to += (turned ? column * (TILE_M + 4) + row : row * (TILE_N + 4) + column) / 2;
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(block, BLOCKS) EACH(eight, TILE_N / 8) EACH(i, 2) {
        const float *d = sums->of[block] + 4 * eight;
        if (turned) to[(8 * eight + i) * (TILE_M + 4) / 2 + 8 * block] = (float2)(d[i], d[i + 2]);
        else to[(16 * block + i) * (TILE_N + 4) / 2 + 4 * eight] = (float2)(d[2 * i], d[2 * i + 1]);
    }
#if PLANES == 2
    mend((local float *)to, sums, turned, reader, feed);
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Every `teams`th of `count` lines from `first`, at one `place` in them.
typedef struct {
    int place, first, teams, count;
    local const float *sums;
    int pitch;
} Strip;

// `lines` counts those from the tile's first to the edge of the result.
INLINE Strip strip_of(local const uint4 *memory, bool turned, int lines) {
    const uint item = get_local_id(0), width = turned ? TILE_M : TILE_N;
    Strip strip;
    strip.place = item & (width - 1);
    strip.first = turned ? item / TILE_M : item / TILE_N;
    strip.teams = turned ? ITEMS / TILE_M : ITEMS / TILE_N;
    strip.count = CEIL_DIV(MIN(lines, turned ? TILE_N : TILE_M) - strip.first, strip.teams);
    strip.sums = (local const float *)memory + strip.first * (width + 4) + strip.place;
    strip.pitch = strip.teams * (width + 4);
    return strip;
}

INLINE void store_partial(const Strip strip, global float *to, long down) {
    _Pragma("unroll 8") for (int i = 0; i < strip.count; i++)
        to[i * strip.teams * down] = strip.sums[i * strip.pitch];
}

// The pointers are to the strip's first result, and `p` gives their strides between lines.
INLINE void finish_strip(const Strip strip, global const stored *bias,
                         global const stored *residual, global stored *out, const Product p,
                         const Epilogue e) {
    const long to_bias = strip.teams * p.bias.down, to_residual = strip.teams * p.residual.down;
    const long to_out = strip.teams * p.out.down;
    NO_UNROLL for (int first = 0; first < strip.count; first += IN_FLIGHT) {
        const int left = strip.count - first;
        float x[IN_FLIGHT];
        EACH(u, IN_FLIGHT) x[u] = strip.sums[(first + u) * strip.pitch] * e.alpha;
        if (e.has_bias) EACH(u, IN_FLIGHT) x[u] += u < left ? LOAD(bias + u * to_bias) : 0;
        if (e.has_residual)
            EACH(u, IN_FLIGHT) x[u] += u < left ? LOAD(residual + u * to_residual) : 0;
        if (e.activation == CLIP) EACH(u, IN_FLIGHT) x[u] = clip(x[u], e.low, e.high);
        else if (e.activation != IDENTITY) EACH(u, IN_FLIGHT) x[u] = activate(x[u], e);
        EACH(u, IN_FLIGHT) if (u < left) STORE(x[u], out + u * to_out);
        bias += IN_FLIGHT * to_bias;
        residual += IN_FLIGHT * to_residual;
        out += IN_FLIGHT * to_out;
    }
}
