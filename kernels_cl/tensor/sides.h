// The sizes of a tile of staged.h, and how it reads an operand that is a plain matrix.

#define ITEMS (32 * WARPS)
#define TILE_M (16 * WARPS)
#define LINES (ITEMS / 8)
#define BLOCK_CHUNKS (8 * 64)
#define STAGE_CHUNKS (8 * (TILE_M + TILE_N))
#define SUMS_PADDING 8

// `rows` and `terms` count from this work-item's next chunk to the edges.
//
// Eight work-items that straddle two of the cache's lines make two requests. Where a side is turned,
// they therefore start at a line, and their last chunks wrap round. Those that start past the first
// block `wrap`, and all of their chunks are `moved` in local memory.
typedef struct {
    global const element *from;
    long pitch;
    int rows, terms, moved;
    bool wraps;
} Side;

// `corner` is the tile's first element. Its rows lie `down` apart, and its terms `across`.
INLINE Side side_of(global const stored *corner, long down, long across, int rows, int terms,
                    const bool turned) {
    const int line = get_local_id(0) / 8, own = get_local_id(0) % 8;
    const long pitch = turned ? across : down;
    global const element *from = (global const element *)corner + line * pitch;
    const int chunk = own + (turned ? -(uint)(size_t)from / 16 % 8 : 0), place = 8 * chunk;
    const int moved = chunk / 8 * BLOCK_CHUNKS + CHUNK_AT(line, chunk % 8) - CHUNK_AT(line, own);
    const Side side = {from + place, pitch, rows - (turned ? place : line),
                       terms - (turned ? line : place), moved, chunk >= 8};
    return side;
}

// In `halves`, chunks start and end at multiples of 8 bytes, and not of 16.
INLINE void copy_side(Side *s, local uint4 *to, const int rows, const bool turned,
                      const bool halves) {
    EACH(block, rows / 64) EACH(pass, 64 / LINES) {
        const int back = turned && block == rows / 64 - 1 && s->wraps ? rows / 64 : 0;
        const int line = pass * LINES, row = 64 * (block - back) + (turned ? 0 : line);
        const long at = turned ? line * s->pitch + row : row * s->pitch;
        local uint4 *chunk = to + (turned ? s->moved : 0) + (block - back) * BLOCK_CHUNKS + 8 * line;
#define EXISTS(skipped) \
    (row + (turned ? (skipped) : 0) < s->rows && (turned ? line : (skipped)) < s->terms)
        if (halves) EACH(n, 2) START_HALF_COPY((local uint2 *)chunk + n, s->from + at + 4 * n, EXISTS(4 * n));
        else START_COPY(chunk, s->from + at, EXISTS(0));
    }
    s->from += turned ? 64 * s->pitch : 64;
    s->terms -= 64;
}
