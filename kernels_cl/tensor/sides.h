// The sizes of a tile of staged.h, and how it reads an operand that is a plain matrix.

#define ITEMS (32 * WARPS)
#define TILE_M (16 * WARPS)
#define LINES (ITEMS / 8)
#define BLOCK_CHUNKS (8 * 64)
#define STAGE_CHUNKS (8 * (TILE_M + TILE_N))
#define SUMS_PADDING 8

// `rows` and `terms` count from this work-item's next chunk to the edges.
typedef struct {
    global const element *from;
    long pitch;
    int rows, terms;
} Side;

// `corner` is the tile's first element. Its rows lie `down` apart, and its terms `across`.
INLINE Side side_of(global const stored *corner, long down, long across, int rows, int terms,
                    const bool turned) {
    const int line = get_local_id(0) / 8, place = get_local_id(0) % 8 * 8;
    const long pitch = turned ? across : down;
    const Side side = {(global const element *)corner + line * pitch + place, pitch,
                       rows - (turned ? place : line), terms - (turned ? line : place)};
    return side;
}

INLINE void copy_side(Side *s, local uint4 *to, const int rows, const bool turned) {
    EACH(block, rows / 64) EACH(pass, 64 / LINES) {
        const int line = pass * LINES, row = 64 * block + (turned ? 0 : line);
        const long at = turned ? line * s->pitch + row : row * s->pitch;
        START_COPY(to + block * BLOCK_CHUNKS + 8 * line, s->from + at,
                   row < s->rows && (turned ? line : 0) < s->terms);
    }
    s->from += turned ? 64 * s->pitch : 64;
    s->terms -= 64;
}
