// A patch is the inputs of a region and a slab, copied once with their padding, as reals.
//
// Each channel is split into planes by the remainder of a tap over the stride. Within a plane, the
// inputs of neighbouring outputs are neighbours, whatever the stride, and a tap is an offset. So
// output (i, j) reads term k at term_at[k] + i * pitch + j.
// The layout is [channel][image][plane's row][plane's column][row][pitch], or the same with the
// channel last.

typedef struct {
    int pitch, rows, planes_y, planes_x, plane, image, channel;
} Patch;

INLINE Patch patch_of(const Region region, const Windows w, const Blocks blocks) {
    Patch patch;
    patch.pitch = region.columns + (blocks.taps_x - 1) / w.x.period * w.x.shift;
    patch.rows = region.rows + (blocks.taps_y - 1) / w.y.period * w.y.shift;
    patch.planes_y = MIN(blocks.taps_y, w.y.period);
    patch.planes_x = MIN(blocks.taps_x, w.x.period);
    patch.plane = patch.rows * patch.pitch;
    patch.image = patch.planes_y * patch.planes_x * patch.plane;
    // An odd number of cache lines spreads the channels over the cache's sets.
    patch.channel = (CEIL_DIV(region.images * patch.image, 16) | 1) * 16;
    return patch;
}

// It fills the table for as many channels as any slab has.
INLINE void locate_terms(int *term_at, const Patch patch, const Slab slab, const Windows w,
                         const Blocks blocks) {
    int k = 0;
    NO_UNROLL for (int r = 0; r < slab.taps_y; r++)
        NO_UNROLL for (int s = 0; s < slab.taps_x; s++)
            term_at[k++] = (r % w.y.period * patch.planes_x + s % w.x.period) * patch.plane +
                           r / w.y.period * w.y.shift * patch.pitch + s / w.x.period * w.x.shift;
    NO_UNROLL for (int taps = k; k < blocks.channels * taps; k++)
        term_at[k] = term_at[k - taps] + patch.channel;
}

INLINE void fill_patch(real *to, global const stored *x, int group, const Patch patch,
                       const Slab slab, const Region region, const Product p, const Windows w) {
    NO_UNROLL for (int c = 0; c < slab.channels; c++) {
        real *plane = to + c * patch.channel;
        NO_UNROLL for (int image = region.image0; image < region.image0 + region.images; image++)
            NO_UNROLL for (int r = 0; r < patch.planes_y; r++)
                NO_UNROLL for (int s = 0; s < patch.planes_x; s++, plane += patch.plane)
                    copy_inputs(plane, patch.pitch, patch.rows, patch.pitch, x,
                                PLANE(b, image, group, slab.channel0 + c), slab.y0 + r * w.y.reach,
                                slab.x0 + s * w.x.reach, p.b.down, w);
    }
}

// With the channel last, each place holds blocks.channels reals. `term_at` was located as above.
INLINE void put_channels_last(int *term_at, const Slab slab, const Blocks blocks) {
    const int taps = slab.taps_y * slab.taps_x;
    NO_UNROLL for (int k = 0; k < taps; k++) term_at[k] *= blocks.channels;
    NO_UNROLL for (int k = taps; k < blocks.channels * taps; k++)
        term_at[k] = term_at[k - taps] + 1;
}

// From an input whose channels are contiguous. Each place spills less than a vector into the next.
INLINE void fill_channels_last(real *to, global const stored *x, int group, const Patch patch,
                               const Slab slab, const Region region, const Product p,
                               const Windows w, const Blocks blocks) {
    const int planes = patch.planes_y * patch.planes_x;
    NO_UNROLL for (int n = 0; n < region.images * planes; n++) {
        global const stored *image = x + PLANE(b, region.image0 + n / planes, group, slab.channel0);
        const int y0 = slab.y0 + n % planes / patch.planes_x * w.y.reach;
        const int x0 = slab.x0 + n % patch.planes_x * w.x.reach;
        NO_UNROLL for (int i = 0, y = y0; i < patch.rows; i++, y += w.y.step) {
            NO_UNROLL for (int j = 0; j < patch.pitch; j++, to += blocks.channels) {
                const int column = x0 + j * w.x.step;
                const bool inside = INSIDE(w.y, y) && INSIDE(w.x, column);
                global const stored *from = image + (long)y * w.y.pitch + (long)column * w.x.pitch;
                NO_UNROLL for (int c = 0; c < slab.channels; c += WIDTH) {
                    PREFETCH(from + c + 4L * w.x.step * w.x.pitch);
                    PUT_PRIVATE(inside ? gather(from + c, 1, slab.channels - c) : (vec)(0), to + c);
                }
            }
        }
    }
}
