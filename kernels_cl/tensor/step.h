// One step of a tile on the tensor cores: rows from registers, times lines in local memory.
//
// A warp has BLOCKS blocks of 16 rows, and all TILE_N columns. Lane 4 g + t has rows 2 g and
// 2 g + 1 of each block, and of every eight columns the sums of 2 t and 2 t + 1.
//
// The tensor cores add with truncation, whose error would grow with the number of terms. For
// float32 accuracy they sum one step at a time, small products first, and the float32 units add
// the steps up. The product of the two low parts is too small to count.

#define ITEMS (32 * WARPS)
#define TILE_M (16 * BLOCKS * WARPS)
#define ROWS (2 * BLOCKS)
#define ROW_OF(item, row) \
    (((item) / 32 * BLOCKS + (row) / 2) * 16 + (item) % 32 / 4 * 2 + (row) % 2)
#define PLANE_CHUNKS (8 * TILE_N)
#define STAGE_CHUNKS (PLANES * PLANE_CHUNKS)
#define SUMS_PADDING 4

// `of` is by [block][column / 8][row][column % 2].
typedef struct {
    float of[BLOCKS][TILE_N / 2];
#if WGMMA && PLANES == 2
    float step[BLOCKS][TILE_N / 2];
#endif
} Sums;

// By [plane][block][chunk][row]. An instruction takes two chunks.
typedef struct {
    uint of[PLANES][BLOCKS][16];
} Words;

#if WGMMA

#if PLANES == 2
#define RUNNING step
#else
#define RUNNING of
#endif

INLINE void hold(Sums *sums, Words *a) {
    EACH(block, BLOCKS) {
        EACH(plane, PLANES) EACH(i, 16) HOLD_WORD(a->of[plane][block][i]);
        EACH(i, TILE_N / 2) HOLD_SUM(sums->RUNNING[block][i]);
    }
}

// Unless it `adds`, the step replaces the sums.
INLINE void start_step(Sums *sums, Words *a, local uint4 *memory, int stage, const bool adds) {
    hold(sums, a);
    START_PRODUCTS;
    EACH(block, BLOCKS) EACH(product, 2 * PLANES - 1) EACH(pair, 4) {
        const int a_low = PLANES == 2 && product == 0, b_low = product == 1;
        multiply_lines(sums->RUNNING[block], a->of[a_low][block] + 4 * pair, memory,
                       stage + b_low * PLANE_CHUNKS + 2 * pair,
                       product > 0 || pair > 0 || (adds && PLANES == 1));
    }
    COMMIT_PRODUCTS;
}

INLINE void end_step(Sums *sums, Words *a, const bool adds) {
    WAIT_FOR_PRODUCTS(0);
    hold(sums, a);
#if PLANES == 2
    EACH(block, BLOCKS) EACH(i, TILE_N / 2)
        sums->of[block][i] = (adds ? sums->of[block][i] : 0) + sums->step[block][i] * LOWERED;
#endif
}

#else

INLINE void start_step(Sums *sums, Words *a, local uint4 *memory, int stage, const bool adds) {
    const uint lane = get_local_id(0) % 32;
    if (!adds) EACH(block, BLOCKS) EACH(i, TILE_N / 2) sums->of[block][i] = 0;
    EACH(eight, TILE_N / 8) {
        uint b[PLANES][8];
        EACH(plane, PLANES) EACH(run, 2) {
            const int lines = stage + plane * PLANE_CHUNKS + 64 * eight;
            share_chunks(b[plane] + 4 * run,
                         memory + lines + CHUNK_AT(lane % 8, 4 * run + lane / 8));
        }
        float d[BLOCKS][4];
        EACH(block, BLOCKS) EACH(i, 4)
            d[block][i] = PLANES == 2 ? 0 : sums->of[block][4 * eight + i];
        EACH(product, 2 * PLANES - 1) EACH(pair, 4) EACH(block, BLOCKS) {
            const int a_low = PLANES == 2 && product == 0, b_low = product == 1;
            multiply_words(d[block], a->of[a_low][block] + 4 * pair, b[b_low] + 2 * pair);
        }
        EACH(block, BLOCKS) EACH(i, 4) {
            float *sum = &sums->of[block][4 * eight + i];
            *sum = PLANES == 2 ? *sum + d[block][i] * LOWERED : d[block][i];
        }
    }
}

INLINE void end_step(Sums *sums, Words *a, const bool adds) {}

#endif

INLINE void clear(Sums *sums) {
    EACH(block, BLOCKS) EACH(i, TILE_N / 2) {
        sums->of[block][i] = 0;
#if WGMMA
        sums->RUNNING[block][i] = 0;
#endif
    }
}
