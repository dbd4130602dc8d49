// Depthwise convolution on a GPU, with the channels last. A work-item has four channels of a column
// of ROWS outputs, and neighbours take neighbouring channels.

#include "types.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void depthwise_last(CONV_ARGUMENTS) {
    uint rest = get_global_id(0);
    const int channel = 4 * take(&rest, p.inner_batches / 4), column = take(&rest, w.x.out);
    const int row0 = take(&rest, CEIL_DIV(w.y.out, ROWS)) * ROWS, image = rest;
    if (rest >= w.images) return;

    real4 sums[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) sums[i] = 0;
    b += PLANE(b, image, channel, 0);
    NO_UNROLL for (int r = 0; r < w.y.taps; r++) {
        const int y0 = row0 * w.y.step + r * w.y.reach - w.y.pad;
        for (int s = 0; s < w.x.taps; s++) {
            const int place = column * w.x.step + s * w.x.reach - w.x.pad;
            const real4 weights = LOAD_ALIGNED4(a + (r * w.x.taps + s) * p.inner_batches + channel);
            UNROLL for (int i = 0; i < ROWS; i++) {
                const int y = y0 + i * w.y.step;
                const bool inside = INSIDE(w.x, place) & INSIDE(w.y, y);
                const real4 x = LOAD_ALIGNED4(b + (inside ? (int)INPUT_AT(y, place) : 0));
                sums[i] += weights * (inside ? x : (real4)(0));
            }
        }
    }
    NO_UNROLL for (int row = row0; row < MIN(row0 + ROWS, w.y.out); row++) {
        const int pixel = row * w.x.out + column;
        FINISH_PIXEL(sums[0].x, image, channel, 0, pixel);
        FINISH_PIXEL(sums[0].y, image, channel + 1, 0, pixel);
        FINISH_PIXEL(sums[0].z, image, channel + 2, 0, pixel);
        FINISH_PIXEL(sums[0].w, image, channel + 3, 0, pixel);
        UNROLL for (int i = 1; i < ROWS; i++) sums[i - 1] = sums[i];
    }
}
