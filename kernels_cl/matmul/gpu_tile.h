// The local-memory and register tile of a GPU matrix product, apart from where operands come from.
//
// A work-group computes TILE_M × TILE_N results, TILE_K terms at a step. It is made of SLICES
// teams, each of which sums its own share of every step; a work-item holds ITEM_M × ITEM_N sums,
// in squares of 4 × 4 that are spread over the tile.
//
// In local memory both operands are k-major, [k][side]. Every four values of k are shifted by SKEW
// elements, which spreads a transposing store over the banks and keeps all offsets constant.

#define ITEMS_M (TILE_M / ITEM_M)
#define ITEMS_N (TILE_N / ITEM_N)
#define ITEMS (ITEMS_M * ITEMS_N * SLICES)
#define SLICE_K (TILE_K / SLICES)
#define SKEW (TILE_K >= 32 ? 4 : 128 / TILE_K)

#define PLACE(side, k, i) ((k) / 4 * (4 * (side) + SKEW) + (k) % 4 * (side) + (i))
#define A_REALS PLACE(TILE_M, TILE_K, 0)
#define STAGE_REALS (A_REALS + PLACE(TILE_N, TILE_K, 0))

// Results leave through local memory, four of each work-item's rows at a pass.
#define PASS_ROWS (4 * ITEMS_M)
#define PASS_STRIDE (TILE_N + 4)
#define PASS_REALS (SLICES * PASS_ROWS * PASS_STRIDE)
#define LOCAL_REALS (2 * STAGE_REALS > PASS_REALS ? 2 * STAGE_REALS : PASS_REALS)

// A work-item moves fours of elements from global to local memory, this many of an operand.
#define FOURS(side) CEIL_DIV((side) * TILE_K / 4, ITEMS)
#define HAS_FOUR(side, four) ((side) * TILE_K / 4 % ITEMS == 0 || (four) < (side) * TILE_K / 4)
#define FOUR_I(side, along_k, four) ((along_k) ? (four) / (TILE_K / 4) : (four) % ((side) / 4) * 4)
#define FOUR_K(side, along_k, four) ((along_k) ? (four) % (TILE_K / 4) * 4 : (four) / ((side) / 4))

typedef struct {
    int slice, m, n;
} Seat;

// Neighbours alternate between two rows, and a run of 32 covers 4 × 8 seats. Work-items that read
// local memory together then share addresses, which the hardware serves in one pass.
INLINE Seat seat_of(uint item) {
    const uint run = ITEMS_N % 8 == 0 ? 8 : ITEMS_N;
    const uint pair = item % (ITEMS_M * ITEMS_N) / 2;
    Seat seat;
    seat.slice = item / (ITEMS_M * ITEMS_N);
    seat.m = pair / run % (ITEMS_M / 2) * 2 + item % 2;
    seat.n = pair / run / (ITEMS_M / 2) * run + pair % run;
    return seat;
}

INLINE void stash_four(local real *tile, const uint side, bool along_k, uint four, real4 value) {
    if (along_k) {
        local real *to = tile + PLACE(side, FOUR_K(side, true, four), FOUR_I(side, true, four));
        to[0] = value.x;
        to[side] = value.y;
        to[2 * side] = value.z;
        to[3 * side] = value.w;
    } else {
        const uint place = PLACE(side, FOUR_K(side, false, four), FOUR_I(side, false, four));
        *(local real4 *)(tile + place) = value;
    }
}

typedef struct {
    real4 a[ITEM_M / 4], b[ITEM_N / 4];
} Fragments;

// `a` and `b` point at this work-item's first elements in one stage.
INLINE void read_fragments(Fragments *f, local const real *a, local const real *b, const int k) {
    UNROLL for (int i = 0; i < ITEM_M / 4; i++)
        f->a[i] = *(local const real4 *)(a + PLACE(TILE_M, k, 4 * ITEMS_M * i));
    UNROLL for (int j = 0; j < ITEM_N / 4; j++)
        f->b[j] = *(local const real4 *)(b + PLACE(TILE_N, k, 4 * ITEMS_N * j));
}

INLINE void accumulate(real4 sums[ITEM_M][ITEM_N / 4], const Fragments *f) {
    UNROLL for (int i = 0; i < ITEM_M / 4; i++) {
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) sums[4 * i][j] += f->a[i].x * f->b[j];
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) sums[4 * i + 1][j] += f->a[i].y * f->b[j];
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) sums[4 * i + 2][j] += f->a[i].z * f->b[j];
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) sums[4 * i + 3][j] += f->a[i].w * f->b[j];
    }
}

// Puts the next PASS_ROWS rows into local memory, as [slice][row][PASS_STRIDE]. The other sums move
// up, because indexing them by the pass would push them all out of their registers.
INLINE void stash_pass(local real *to, real4 sums[ITEM_M][ITEM_N / 4], Seat seat) {
    to += (seat.slice * PASS_ROWS + 4 * seat.m) * PASS_STRIDE + 4 * seat.n;
    UNROLL for (int i = 0; i < ITEM_M; i++) {
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) {
            if (i < 4) *(local real4 *)(to + i * PASS_STRIDE + 4 * ITEMS_N * j) = sums[i][j];
            else sums[i - 4][j] = sums[i][j];
        }
    }
}

INLINE real4 four_sums_of_slices(local const real *from, int row, int column) {
    real4 sums = *(local const real4 *)(from + row * PASS_STRIDE + column);
    UNROLL for (int slice = 1; slice < SLICES; slice++)
        sums += *(local const real4 *)(from + (slice * PASS_ROWS + row) * PASS_STRIDE + column);
    return sums;
}

INLINE real sum_of_slices(local const real *from, int row, int column) {
    real sum = from[row * PASS_STRIDE + column];
    UNROLL for (int slice = 1; slice < SLICES; slice++)
        sum += from[(slice * PASS_ROWS + row) * PASS_STRIDE + column];
    return sum;
}
