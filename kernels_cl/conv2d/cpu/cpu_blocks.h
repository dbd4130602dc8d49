// How CPU kernels share out a convolution. cpu_blocks.py chooses the sizes.
//
// A task is a region of the result: some images, groups, output channels, rows and columns of one
// phase. It sums its terms a slab at a time: some input channels times a rectangle of taps.

typedef struct {
    int images, groups, m, rows, columns, channels, taps_y, taps_x, tasks;
} Blocks;

typedef struct {
    int image0, images, group0, groups, m0, m, row0, rows, column0, columns;
    int split, channel0, channel_end;
    Phase y, x;
} Region;

#define CUT(first, count, length, block)                           \
    region.first = take(&rest, CEIL_DIV(length, block)) * (block); \
    region.count = MIN(block, (length) - region.first);

// A smaller phase may leave a region without rows or columns.
INLINE Region region_of(uint rest, const Product p, const Windows w, const Blocks blocks) {
    Region region;
    region.x = phase_of(w.x, take(&rest, w.x.phases));
    region.y = phase_of(w.y, take(&rest, w.y.phases));
    CUT(m0, m, p.m, blocks.m)
    CUT(column0, columns, w.x.phase_outputs, blocks.columns)
    CUT(row0, rows, w.y.phase_outputs, blocks.rows)
    CUT(group0, groups, p.inner_batches, blocks.groups)
    CUT(image0, images, w.images, blocks.images)
    region.rows = MIN(region.rows, region.y.outputs - region.row0);
    region.columns = MIN(region.columns, region.x.outputs - region.column0);
    region.split = rest;
    region.channel0 = MIN(rest * CEIL_DIV(w.channels, p.splits), w.channels);
    region.channel_end = MIN(region.channel0 + CEIL_DIV(w.channels, p.splits), w.channels);
    return region;
}

// Its terms are ordered by channel, row and column. (y0, x0) is the input under its first tap, for
// the region's first output.
typedef struct {
    int channel0, channels, r0, taps_y, s0, taps_x, depth, y0, x0;
    bool first;
} Slab;

INLINE Slab slab_at(int channel0, int r0, int s0, const Region region, const Windows w,
                    const Blocks blocks) {
    Slab slab = {channel0, MIN(blocks.channels, region.channel_end - channel0),
                 r0,       MIN(blocks.taps_y, region.y.taps - r0),
                 s0,       MIN(blocks.taps_x, region.x.taps - s0)};
    slab.depth = slab.channels * slab.taps_y * slab.taps_x;
    slab.y0 = region.y.origin + region.row0 * w.y.step + r0 * w.y.reach;
    slab.x0 = region.x.origin + region.column0 * w.x.step + s0 * w.x.reach;
    slab.first = channel0 == region.channel0 && !r0 && !s0;
    return slab;
}

INLINE Slab next_slab(const Slab slab, const Region region, const Windows w, const Blocks blocks) {
    const bool row_ends = slab.s0 + blocks.taps_x >= region.x.taps;
    const bool window_ends = row_ends && slab.r0 + blocks.taps_y >= region.y.taps;
    return slab_at(slab.channel0 + window_ends * blocks.channels,
                   window_ends ? 0 : slab.r0 + row_ends * blocks.taps_y,
                   row_ends ? 0 : slab.s0 + blocks.taps_x, region, w, blocks);
}

// A region without terms still has one slab, which zeroes its sums.
#define FOR_EACH_SLAB(slab)                                                       \
    NO_UNROLL for (Slab slab = slab_at(region.channel0, 0, 0, region, w, blocks); \
                   slab.first || slab.depth > 0; slab = next_slab(slab, region, w, blocks))

// The distance between the rows that copy_filters fills.
#define FILTER_PITCH (MAX_DEPTH + WIDTH)

// A slab's weights for `count` output channels, from the one at `from` on, as rows of reals.
INLINE void copy_filters(real *to, global const stored *from, int count, const Slab slab,
                         const Region region, const Product p, const Windows w) {
    from += slab.channel0 * w.w_channel;
    if (w.x.tap_step > 0 && slab.taps_y == w.y.taps && slab.taps_x == w.x.taps &&
        slab.depth >= WIDTH) {
        NO_UNROLL for (int i = 0; i < count; i++, to += FILTER_PITCH, from += p.a.down) {
            NO_UNROLL for (int k = 0; k < slab.depth; k += WIDTH) {
                const int at = MIN(k, slab.depth - WIDTH);
                PUT_PRIVATE(LOAD_VEC(from + at), to + at);
            }
        }
        return;
    }
    const int taps = slab.taps_y * slab.taps_x;
    NO_UNROLL for (int r = 0; r < slab.taps_y; r++) {
        NO_UNROLL for (int s = 0; s < slab.taps_x; s++, to++) {
            global const stored *tap =
                from + (region.y.first_tap + (slab.r0 + r) * w.y.tap_step) * w.x.taps +
                region.x.first_tap + (slab.s0 + s) * w.x.tap_step;
            NO_UNROLL for (int c = 0; c < slab.channels; c++)
                UNROLL for (int i = 0; i < TILE_M; i++)
                    to[i * FILTER_PITCH + c * taps] =
                        LOAD(tap + (long)c * w.w_channel + (i < count ? i : 0) * p.a.down);
        }
    }
}

// The region's part of one channel of one image.
INLINE void deliver_region(const real *sums, int pitch, const Sink sink, const Region region,
                           const Product p, const Epilogue e, const Windows w) {
    const int first = (region.y.number + region.row0 * w.y.out_step) * w.x.out + region.x.number +
                      region.column0 * w.x.out_step;
    deliver(sums, pitch, region.rows, region.columns, sink, first,
            region.rows > 1 ? w.y.out_step * w.x.out : region.columns, w.x.out_step, p, e);
}
