// What the two implicit-GEMM kernels of a GPU share: all but the way to the inputs of a step.
//
// The tile is that of matmul/gpu_tile.h, with output channels for rows and pixels for columns. The
// pixels of a phase run on through all images. Each work-item gathers B_TERMS terms of one pixel at
// a step, and later stores results of the same pixel. The weights are a matrix with contiguous
// rows.

#define TEAMS (ITEMS / TILE_N)
#define B_TERMS (TILE_K / TEAMS)

typedef struct {
    Phase y, x;
    int row0, group, split, k0, terms;
    Spot spot;
} Share;

// Groups that read the same inputs or write the same rows follow each other.
INLINE Share share_of(uint rest, uint item, const Product p, const Windows w) {
    Share share;
    share.row0 = take(&rest, CEIL_DIV(p.m, TILE_M)) * TILE_M;
    share.x = phase_of(w.x, take(&rest, w.x.phases));
    share.y = phase_of(w.y, take(&rest, w.y.phases));
    const uint pixels = w.images * w.y.phase_outputs * w.x.phase_outputs;
    const uint first = take(&rest, CEIL_DIV(pixels, TILE_N)) * TILE_N;
    share.split = take(&rest, p.splits);
    share.group = rest;
    share.spot = spot_of(first + item % TILE_N, share.y, share.x, w);
    share.k0 = share.split * p.split_k;
    const int left = w.channels * share.y.taps * share.x.taps - share.k0;
    share.terms = left < 0 ? 0 : MIN(p.split_k, left);
    return share;
}

#define DECLARE_TILE                                                                             \
    local real4 memory[LOCAL_REALS / 4];                                                         \
    local real *tiles = (local real *)memory;                                                    \
    const uint item = get_local_id(0), team = item / TILE_N;                                     \
    const Share share = share_of(get_group_id(0), item, p, w);                                   \
    const Seat seat = seat_of(item);                                                             \
    global const stored *a_from[FOURS(TILE_M)];                                                  \
    real4 a_next[FOURS(TILE_M)], sums[ITEM_M][ITEM_N / 4];                                       \
    real b_next[B_TERMS];

// `first` is the place of the phase's terms within a row of weights.
#define SEEK_WEIGHTS(first)                                                                      \
    UNROLL for (uint f = 0; f < FOURS(TILE_M); f++)                                              \
        a_from[f] = first_four(a + PLANE(a, 0, share.group, share.row0) + (first) + share.k0,    \
                               TILE_M, true, item + f * ITEMS, p.a.down, 1, p.m - share.row0);

#define FETCH_WEIGHTS(terms) FETCH(a, TILE_M, true, p.a.down, 1, p.m - share.row0, terms)

#define STASH_BOTH                                                                               \
    STASH(a, tiles + stage, TILE_M, true)                                                        \
    UNROLL for (uint t = 0; t < B_TERMS; t++)                                                    \
        tiles[stage + A_REALS + PLACE(TILE_N, team * B_TERMS, item % TILE_N) +                   \
              PLACE(TILE_N, t, 0)] = b_next[t];

// A work-item finishes this many results together, so that it waits once for all their addends.
#define IN_FLIGHT 4
#define ROW(u) MIN(first + (u) * TEAMS, rows - 1)
#define OF_ROW(matrix, u) RESULT(matrix, spot.image, share.group, m0 + ROW(u), spot.pixel)

// Results go through local memory, where the slices meet and each work-item finds its own pixel.
// Each divergent part ends at a barrier. PoCL miscompiles one that ends at the loop's test.
#define DELIVER_TILE                                                                               \
    const Spot spot = share.spot;                                                                  \
    const bool plain = e.activation == IDENTITY && !e.has_bias;                                    \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                  \
    NO_UNROLL for (int m0 = share.row0; m0 < MIN(p.m, share.row0 + TILE_M); m0 += PASS_ROWS) {     \
        stash_pass(tiles, sums, seat);                                                             \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        const int rows = spot.exists ? MIN(PASS_ROWS, p.m - m0) : 0;                               \
        if (p.splits > 1) {                                                                        \
            global real *to = partial + PARTIAL_PLANE(share.split, spot.image, share.group, m0);   \
            _Pragma("unroll 4") for (int i = team; i < rows; i += TEAMS)                           \
                to[i * p.n + spot.pixel] = sum_of_slices(tiles, i, item % TILE_N);                 \
        } else if (plain) {                                                                        \
            global stored *to = RESULT(out, spot.image, share.group, m0, spot.pixel);              \
            _Pragma("unroll 4") for (int i = team; i < rows; i += TEAMS)                           \
                STORE(sum_of_slices(tiles, i, item % TILE_N) * e.alpha, to + i * (int)p.out.down); \
        } else {                                                                                   \
            NO_UNROLL for (int first = team; first < rows; first += IN_FLIGHT * TEAMS) {           \
                real x[IN_FLIGHT];                                                                 \
                UNROLL for (int u = 0; u < IN_FLIGHT; u++)                                         \
                    x[u] = sum_of_slices(tiles, ROW(u), item % TILE_N) * e.alpha;                  \
                if (e.has_bias)                                                                    \
                    UNROLL for (int u = 0; u < IN_FLIGHT; u++) x[u] += LOAD(OF_ROW(bias, u));      \
                if (e.has_residual)                                                                \
                    UNROLL for (int u = 0; u < IN_FLIGHT; u++) x[u] += LOAD(OF_ROW(residual, u));  \
                UNROLL for (int u = 0; u < IN_FLIGHT; u++)                                         \
                    if (first + u * TEAMS < rows) STORE(activate(x[u], e), OF_ROW(out, u));        \
            }                                                                                      \
        }                                                                                          \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
    }
