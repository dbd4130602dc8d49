// Pooling on a CPU for images with their channels last, in vectors of channels. A work-group takes
// `share` rows of the result.

#include "types.h"
#include "vector.h"
#include "pool.h"

#define VECTORS 4

INLINE void pool_pixel(global const stored *x, global stored *to, int y0, int x0, real counted,
                       const int vectors, int count, const Pool p) {
    vec folded[VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) folded[v] = (vec)(NOTHING);
    NO_UNROLL for (int r = 0, y = y0; r < p.rows.taps; r++, y += p.rows.dilation) {
        if ((uint)y >= p.rows.length) continue;
        NO_UNROLL for (int s = 0; s < p.columns.taps; s++) {
            const int column = x0 + s * p.columns.dilation;
            if ((uint)column >= p.columns.length) continue;
            global const stored *from = x + y * p.x_strides[2] + column * p.x_strides[3];
            UNROLL for (int v = 0; v < vectors; v++) {
                const vec term = gather(from + v * WIDTH, 1, count);
                folded[v] = FOLDED(folded[v], term);
            }
        }
    }
    UNROLL for (int v = 0; v < vectors; v++)
        scatter(p.is_max ? folded[v] : folded[v] / counted, to + v * WIDTH, 1, count);
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void channels(
    global const stored *x, global stored *out, const Pool p, const long share) {
    const long first = get_group_id(0) * share;
    NO_UNROLL for (long task = first; task < MIN(first + share, p.images * p.rows.out); task++) {
        const long image = task / p.rows.out;
        const int row = task % p.rows.out, y0 = row * p.rows.stride - p.rows.pad;
        global const stored *from = x + p.x_offset + image * p.x_strides[0];
        global stored *to = out + p.out_offset + image * p.out_strides[0] + row * p.out_strides[2];
        NO_UNROLL for (int column = 0; column < p.columns.out; column++, to += p.out_strides[3]) {
            const int x0 = column * p.columns.stride - p.columns.pad;
            const real counted =
                p.is_max ? 1 : counted_taps(p.rows, row) * (real)counted_taps(p.columns, column);
            long c = 0;
            NO_UNROLL for (; c + VECTORS * WIDTH <= p.channels; c += VECTORS * WIDTH)
                pool_pixel(from + c, to + c, y0, x0, counted, VECTORS, WIDTH, p);
            NO_UNROLL for (; c < p.channels; c += WIDTH)
                pool_pixel(from + c, to + c, y0, x0, counted, 1, MIN(p.channels - c, WIDTH), p);
        }
    }
}
