// The main loop of a GPU tile, and the way of a strided matrix into it.
//
// Local memory has two stages. While one is multiplied, the next step's operands travel from global
// memory to registers, and then into the other. Rows and columns past the edge reread the tile's
// first one and are never stored. The first step takes the odd terms of k, padded with zeros, so
// that the loop needs no test of k.

// `left` counts the rows or columns from the tile's first to the edge.
INLINE global const stored *first_four(global const stored *tile, const uint side, bool along_k,
                                       uint four, long side_stride, long k_stride, int left) {
    const int i = FOUR_I(side, along_k, four);
    return tile + (i < left ? i : 0) * side_stride + FOUR_K(side, along_k, four) * k_stride;
}

// A four at any address, of which only the first `terms` values of k count.
INLINE real4 ragged_four(global const stored *from, const uint side, bool along_k, uint four,
                         long side_stride, int left, int terms) {
    const bool whole = terms == TILE_K;
    terms -= FOUR_K(side, along_k, four);
    if (along_k) return load_up_to_four(from, 1, whole ? 4 : terms);
    const int count = left - FOUR_I(side, false, four);
    return load_up_to_four(from, side_stride, whole || terms > 0 ? count : 0);
}

#define FETCH(x, side, along_k, side_stride, k_stride, left, terms)                         \
    if (p.x##_aligned && terms == TILE_K) {                                                 \
        UNROLL for (uint f = 0; f < FOURS(side); f++)                                       \
            if (HAS_FOUR(side, item + f * ITEMS)) x##_next[f] = LOAD_ALIGNED4(x##_from[f]); \
    } else {                                                                                \
        UNROLL for (uint f = 0; f < FOURS(side); f++)                                       \
            if (HAS_FOUR(side, item + f * ITEMS))                                           \
                x##_next[f] = ragged_four(x##_from[f], side, along_k, item + f * ITEMS,     \
                                          side_stride, left, terms);                        \
    }                                                                                       \
    UNROLL for (uint f = 0; f < FOURS(side); f++) x##_from[f] += terms * (k_stride);

#define STASH(x, to, side, along_k)                   \
    UNROLL for (uint f = 0; f < FOURS(side); f++)     \
        if (HAS_FOUR(side, item + f * ITEMS))         \
            stash_four(to, side, along_k, item + f * ITEMS, x##_next[f]);

// Leaves the product over `terms` terms in `sums`. FETCH_STEP(n) loads the next n terms of both
// operands into registers, and STASH_STEP stores them at `tiles + stage`. A step's last term is
// multiplied after the barrier, which hides the next stage's first read.
#define MULTIPLY(terms, FETCH_STEP, STASH_STEP)                                                   \
    local const real *a_mine = tiles + PLACE(TILE_M, seat.slice * SLICE_K, 4 * seat.m);           \
    local const real *b_mine = tiles + A_REALS + PLACE(TILE_N, seat.slice * SLICE_K, 4 * seat.n); \
    UNROLL for (int i = 0; i < ITEM_M; i++)                                                       \
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) sums[i][j] = 0;                               \
    int stage = 0, steps_left = ((terms) - 1) / TILE_K;                                           \
    const int first_terms = (terms) - steps_left * TILE_K;                                        \
    Fragments fragments[2];                                                                       \
    FETCH_STEP(first_terms)                                                                       \
    STASH_STEP                                                                                    \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                 \
    read_fragments(&fragments[0], a_mine, b_mine, 0);                                             \
    NO_UNROLL do {                                                                                \
        if (steps_left > 0) {                                                                     \
            FETCH_STEP(TILE_K)                                                                    \
        }                                                                                         \
        UNROLL for (int k = 0; k < SLICE_K - 1; k++) {                                            \
            read_fragments(&fragments[(k + 1) % 2], a_mine + stage, b_mine + stage, k + 1);       \
            accumulate(sums, &fragments[k % 2]);                                                  \
        }                                                                                         \
        stage = STAGE_REALS - stage;                                                              \
        STASH_STEP                                                                                \
        barrier(CLK_LOCAL_MEM_FENCE);                                                             \
        read_fragments(&fragments[0], a_mine + stage, b_mine + stage, 0);                         \
        accumulate(sums, &fragments[1]);                                                          \
    } while (steps_left-- > 0);
