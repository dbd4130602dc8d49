// How a tile's sums leave: through the local memory that held its lines.
//
// There they lie as the result does, by rows or `turned` by columns. A work-item takes a strip of
// them across that direction, so that neighbours store neighbours. It is four wide where the
// operands allow that, and one otherwise. Where no whole team is left, work-items have none.

#define WIDTH_OF(turned) ((turned) ? TILE_M : TILE_N)
#define PITCH(turned) (WIDTH_OF(turned) + SUMS_PADDING)
#define SUMS_CHUNKS ((TILE_M + SUMS_PADDING) * (TILE_N + SUMS_PADDING) / 4)
#define LOCAL_CHUNKS (STAGES * STAGE_CHUNKS > SUMS_CHUNKS ? STAGES * STAGE_CHUNKS : SUMS_CHUNKS)

// A work-item finishes this many lines together, so that it waits once for all their addends.
#define IN_FLIGHT 8

// Every `teams`th of `count` lines from `first`, at one `place` in them.
typedef struct {
    int place, first, teams, count;
    local const float *sums;
    int pitch;
} Strip;

// `lines` counts those from the tile's first to the edge of the result.
INLINE Strip strip_of(local const uint4 *memory, bool turned, int lines) {
    const uint item = get_local_id(0);
    Strip strip;
    strip.place = turned ? item % TILE_M : item % TILE_N;
    strip.first = turned ? item / TILE_M : item / TILE_N;
    strip.teams = turned ? ITEMS / TILE_M : ITEMS / TILE_N;
    strip.count = CEIL_DIV(MIN(lines, turned ? TILE_N : TILE_M) - strip.first, strip.teams);
    if (ITEMS % TILE_N && strip.first >= strip.teams) strip.count = 0;
    strip.sums = (local const float *)memory + strip.first * PITCH(turned) + strip.place;
    strip.pitch = strip.teams * PITCH(turned);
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

#define FOURS CEIL_DIV(TILE_M, 4 * ITEMS / TILE_N)
#define FOURS_IN_FLIGHT MIN(FOURS, IN_FLIGHT)

// A strip of FOURS fours, `apart` from each other.
typedef struct {
    int place, first, teams, apart;
    local float4 *sums;
} Fours;

INLINE Fours fours_of(local uint4 *memory, bool turned) {
    const uint item = get_local_id(0);
    Fours own;
    own.place = turned ? 4 * item % TILE_M : 4 * item % TILE_N;
    own.first = turned ? 4 * item / TILE_M : 4 * item / TILE_N;
    own.teams = turned ? 4 * ITEMS / TILE_M : 4 * ITEMS / TILE_N;
    own.apart = own.teams * PITCH(turned) / 4;
    own.sums = (local float4 *)memory + (own.first * PITCH(turned) + own.place) / 4;
    return own;
}

INLINE float4 plus(float4 x, float4 y) {
    return (float4)(x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w);
}

INLINE bool is_in_fours(const Matrix m) {
    return m.across == 0 || (m.across == 1 && !((m.offset | m.outer | m.inner | m.down) & 3));
}

INLINE bool takes_fours(const Product p) {
    return p.out_aligned && is_in_fours(p.bias) && is_in_fours(p.residual);
}

// Lines past the `last` take its addends.
INLINE void add_fours(float4 *x, global const stored *from, const Matrix m, const Fours own,
                      int line, int last) {
    if (m.across) {
        EACH(u, FOURS_IN_FLIGHT) {
            const long at = MIN(line + u * own.teams, last) * m.down + own.place;
            x[u] = plus(x[u], LOAD_ALIGNED4(from + at));
        }
    } else {
        EACH(u, FOURS_IN_FLIGHT) {
            const float y = LOAD(from + MIN(line + u * own.teams, last) * m.down);
            x[u] = plus(x[u], (float4)(y, y, y, y));
        }
    }
}

INLINE void store_four(float4 x, global stored *to) {
#ifdef FLOAT16
    *(global uint2 *)to = (uint2)(pair_of(x.x, x.y), pair_of(x.z, x.w));
#else
    *(global float4 *)to = x;
#endif
}

#ifdef FLOAT16
// The normal distribution's tail is 2 to the power of a polynomial, to a tenth of 16 bits' last
// place.
INLINE float short_gelu(float x) {
    const float a = fmin(fabs(x), 6.0f);
    float p = ((2.6165815e-05f * a - 0.00066635803f) * a + 0.0075522306f) * a - 0.052230303f;
    p = power_of_two(((p * a - 0.45991611f) * a - 1.1508035f) * a - 1.000018f);
    return x * (x < 0 ? x < -6 ? 0 : p : 1 - p);
}
#else
#define short_gelu gelu
#endif

#define OF_FOUR(f, v) (float4)(f(v.x), f(v.y), f(v.z), f(v.w))
#define CLIPPED(x) clip(x, e.low, e.high)
#define ACTIVATED(x) activate(x, e)

// The pointers are to the tile's first result, which is `lines` and `places` from the edges. Longer
// activations have a loop of their own, since so many copies of them would be slow to compile.
INLINE void finish_fours(const Fours own, int lines, int places, global const stored *bias,
                         global const stored *residual, global stored *out, const Product p,
                         const Epilogue e) {
    if (own.place >= places || own.first >= own.teams) return;
    if (4 * ITEMS % TILE_N) lines = MIN(lines, TILE_M);
    const int count = MIN(FOURS, CEIL_DIV(lines - own.first, own.teams));
    const bool is_short = PER_WORD == 2 && e.activation == GELU;
    const bool is_smooth = e.activation > CLIP && !is_short;
    const long to_out = own.teams * p.out.down;
    out += own.first * p.out.down + own.place;
    NO_UNROLL for (int n = 0; n < count; n += FOURS_IN_FLIGHT) {
        const int line = own.first + n * own.teams;
        float4 x[FOURS_IN_FLIGHT];
        EACH(u, FOURS_IN_FLIGHT) {
            const float4 y = own.sums[(n + u) * own.apart];
            x[u] = (float4)(y.x * e.alpha, y.y * e.alpha, y.z * e.alpha, y.w * e.alpha);
        }
        if (e.has_bias) add_fours(x, bias, p.bias, own, line, lines - 1);
        if (e.has_residual) add_fours(x, residual, p.residual, own, line, lines - 1);
        if (e.activation == CLIP) EACH(u, FOURS_IN_FLIGHT) x[u] = OF_FOUR(CLIPPED, x[u]);
        if (is_short) EACH(u, FOURS_IN_FLIGHT) x[u] = OF_FOUR(short_gelu, x[u]);
        if (is_smooth) EACH(u, FOURS_IN_FLIGHT) own.sums[(n + u) * own.apart] = x[u];
        else EACH(u, FOURS_IN_FLIGHT) if (n + u < count) store_four(x[u], out + (n + u) * to_out);
    }
    NO_UNROLL for (int n = 0; is_smooth && n < count; n++) {
        float4 x = own.sums[n * own.apart];
        if (PER_WORD == 1 && e.activation == GELU) x = OF_FOUR(gelu, x);
        else if (e.activation == SILU) x = OF_FOUR(silu, x);
        else x = OF_FOUR(ACTIVATED, x);
        store_four(x, out + n * to_out);
    }
}
