// Depthwise convolution on a GPU, for a window of TAPS rows that moves down by STRIDE.
//
// A work-item computes a column of ROWS outputs, so that each input that it loads serves several of
// them. Neighbours take neighbouring columns, and go on into the next strip, channel and image.

#include "types.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"

#define SPAN ((ROWS - 1) * STRIDE + TAPS)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void depthwise(CONV_ARGUMENTS) {
    uint rest = get_global_id(0);
    const int column = take(&rest, w.x.out), row0 = take(&rest, CEIL_DIV(w.y.out, ROWS)) * ROWS;
    const int m = p.m > 1 ? take(&rest, p.m) : 0, group = take(&rest, p.inner_batches);
    if (rest >= w.images) return;
    const int image = rest, y0 = row0 * STRIDE - w.y.pad;

    real sums[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) sums[i] = 0;
    global const stored *weights = a + PLANE(a, 0, group, m);
    for (int s = 0; s < w.x.taps; s++) {
        const int place = column * w.x.step + s * w.x.reach - w.x.pad;
        const uint at = PLANE(b, image, group, 0) + INPUT_AT(y0, place);
        real values[SPAN];
        UNROLL for (int i = 0; i < SPAN; i++) {
            const bool inside = INSIDE(w.x, place) && INSIDE(w.y, y0 + i);
            values[i] = inside ? LOAD(b + (at + i * (uint)w.y.pitch)) : 0;
        }
        UNROLL for (int r = 0; r < TAPS; r++) {
            const real weight = LOAD(weights + r * w.x.taps + s);
            UNROLL for (int i = 0; i < ROWS; i++) sums[i] += weight * values[i * STRIDE + r];
        }
    }
    UNROLL for (int i = 0; i < ROWS; i++)
        if (row0 + i < w.y.out)
            FINISH_PIXEL(sums[i], image, group, m, (row0 + i) * w.x.out + column);
}
