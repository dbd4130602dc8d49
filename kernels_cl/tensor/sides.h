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

// In `halves`, chunks start and end at multiples of 8 bytes, and not of 16.
INLINE void copy_side(Side *s, local uint4 *to, const int rows, const bool turned,
                      const bool halves) {
    EACH(block, rows / 64) EACH(pass, 64 / LINES) {
        const int line = pass * LINES, row = 64 * block + (turned ? 0 : line);
        const long at = turned ? line * s->pitch + row : row * s->pitch;
        local uint4 *chunk = to + block * BLOCK_CHUNKS + 8 * line;
#define EXISTS(skipped) \
    (row + (turned ? (skipped) : 0) < s->rows && (turned ? line : (skipped)) < s->terms)
        if (halves) EACH(n, 2) START_HALF_COPY((local uint2 *)chunk + n, s->from + at + 4 * n, EXISTS(4 * n));
        else START_COPY(chunk, s->from + at, EXISTS(0));
    }
    s->from += turned ? 64 * s->pitch : 64;
    s->terms -= 64;
}
