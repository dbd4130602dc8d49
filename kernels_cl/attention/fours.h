// How the tiled and the flagging kernels read their operands.

// Columns d to d + 3 of a row, with zeros past its width. d is a multiple of four.
INLINE real4 four_of(global const stored *row, int d, int width, long across, bool aligned) {
    if (d >= width) return 0;
    if (aligned) return LOAD_ALIGNED4(row + d);
    row += d * across;
    return (real4)(LOAD(row), d + 1 < width ? LOAD(row + across) : 0,
                   d + 2 < width ? LOAD(row + 2 * across) : 0,
                   d + 3 < width ? LOAD(row + 3 * across) : 0);
}

#define FOUR(x, row, d, width) \
    four_of(x + (row) * p.x.down, d, width, p.x.across, p.aligned & ALIGNED_##x)
