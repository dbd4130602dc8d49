// Which tile a group of the tensor kernels has, and how its stashed sums become results.

// Tiles are visited in bands of this many rows, so that groups in flight share both operands.
#define BAND 8

// `number` counts the tiles of all batches.
typedef struct {
    int batch, split, row, column, k0, terms;
    uint number;
} Tile;

INLINE Tile tile_of(int rows, int columns, const Product p) {
    const uint tiles_m = CEIL_DIV(rows, TILE_M), tiles_n = CEIL_DIV(columns, TILE_N);
    const uint group = get_group_id(0), tiles = tiles_m * tiles_n;
    const uint own = group % tiles, layer = group / tiles;
    const uint band = own / (BAND * tiles_n), in_band = own % (BAND * tiles_n);
    const uint band_rows = MIN(BAND, tiles_m - band * BAND);
    Tile tile;
    tile.split = layer % p.splits, tile.batch = layer / p.splits;
    tile.row = (band * BAND + in_band % band_rows) * TILE_M;
    tile.column = in_band / band_rows * TILE_N;
    tile.k0 = tile.split * p.split_k, tile.terms = MIN(p.split_k, p.k - tile.k0);
    tile.number = tile.batch * tiles + own;
    return tile;
}

INLINE void deliver(PRODUCT_ARGUMENTS, global ulong *counts, const Tile t, bool turned,
                    local uint4 *memory, local ulong *arrivals) {
    const Fours own = fours_of(memory, turned);
    if (counts && !joined(own, partial, counts, t.number, t.split, p.splits, arrivals)) return;
    SEEK_RESULTS(t.batch, t.split);
    const bool is_whole = counts || p.splits == 1;
    int row = turned ? t.column : t.row, column = turned ? t.row : t.column;
    if (is_whole && takes_fours(p)) {
        finish_fours(own, p.m - row, p.n - column, AT(bias, row, column), AT(residual, row, column),
                     AT(out, row, column), p, e);
        return;
    }
    const Strip strip = strip_of(memory, turned, p.m - row);
    row += strip.first, column += strip.place;
    if (column >= p.n) return;
    if (!is_whole) store_partial(strip, PARTIAL_AT(row, column), p.n);
    else
        finish_strip(strip, AT(bias, row, column), AT(residual, row, column), AT(out, row, column),
                     p, e);
}
