// The register tile of a CPU matrix product.
//
// A tile is TILE_M rows × VECTORS vectors of sums. Each term broadcasts one element of `a` per row
// against one row of a panel of `b`, which is TILE_N columns wide.

#define TILE_N (VECTORS * WIDTH)

// Rows of `a` are packed in panels whose height is a whole number of vectors, so that plain loads
// fill them. A panel serves as many tiles as fit into it.
#define PANEL_M (CEIL_DIV(TILE_M, WIDTH) * WIDTH)
#define PANEL_TILES (PANEL_M / TILE_M)

#define NEW_TILE(tile)                                                                           \
    vec tile[TILE_M][VECTORS];                                                                   \
    UNROLL for (int i = 0; i < TILE_M; i++) UNROLL for (int j = 0; j < VECTORS; j++) tile[i][j] = 0;

// One term: `a_of_row`, an expression in the row `i`, times the TILE_N reals at `b`.
#define ADD_TERM(tile, a_of_row, b_space, b)                                                     \
    do {                                                                                         \
        vec y[VECTORS];                                                                          \
        UNROLL for (int j = 0; j < VECTORS; j++) y[j] = LOAD_REALS(b_space, (b) + j * WIDTH);    \
        UNROLL for (int i = 0; i < TILE_M; i++) {                                                \
            const vec x = (vec)(a_of_row);                                                       \
            UNROLL for (int j = 0; j < VECTORS; j++) tile[i][j] += x * y[j];                     \
        }                                                                                        \
    } while (0)

// Adds a tile to the rows at `sums`, which lie `pitch` vectors apart, or starts them with it.
INLINE void keep_tile(vec tile[TILE_M][VECTORS], vec *sums, int pitch, bool first) {
    if (!first) {
        UNROLL for (int i = 0; i < TILE_M; i++)
            UNROLL for (int j = 0; j < VECTORS; j++) tile[i][j] += sums[i * pitch + j];
    }
    UNROLL for (int i = 0; i < TILE_M; i++)
        UNROLL for (int j = 0; j < VECTORS; j++) sums[i * pitch + j] = tile[i][j];
}

// A lone row waits for memory, which is fastest in several streams that lie far apart.
#define STREAMS (TILE_M == 1 ? 4 : 1)

// Adds `depth` terms to the tile at `sums`, or starts it. Only `rows` rows of `a` exist; the others
// repeat the first. OpenCL C 1.2 has no generic pointers, so it is defined per pair of spaces.
#define DEFINE_TILE(name, a_space, b_space)                                                      \
    INLINE void name(a_space const real *a, long a_down, long a_across, int rows,                \
                     b_space const real *b, long b_down, long b_ahead, int depth, vec *sums,     \
                     int pitch, bool first) {                                                    \
        long row_at[TILE_M];                                                                     \
        UNROLL for (int i = 0; i < TILE_M; i++) row_at[i] = i < rows ? i * a_down : 0;           \
        NEW_TILE(tile)                                                                           \
        const int far = STREAMS > 1 && b_down == TILE_N ? depth / STREAMS : 0;                   \
        NO_UNROLL for (long k = 0; k < far; k++) UNROLL for (int s = 0; s < STREAMS; s++)        \
            ADD_TERM(tile, a[(k + s * far) * a_across], b_space, b + (k + s * far) * b_down);    \
        a += STREAMS * far * a_across, b += STREAMS * far * b_down, depth -= STREAMS * far;      \
        _Pragma("unroll 2") for (int k = 0; k < depth; k++, a += a_across, b += b_down) {        \
            UNROLL for (int j = 0; j < TILE_N; j += 64 / sizeof(real)) PREFETCH(b + b_ahead + j);\
            ADD_TERM(tile, a[row_at[i]], b_space, b);                                            \
        }                                                                                        \
        keep_tile(tile, sums, pitch, first);                                                     \
    }
