// Direct convolution on a GPU, plain or transposed: no scratch memory and no local memory.
//
// A work-item sums CHANNELS output channels of PIXELS pixels. Neighbours take neighbouring pixels
// of one phase, so they read neighbouring inputs and the same weight. Taps are the outer loop,
// which leaves the loop over input channels without a test of bounds.

#include "types.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void direct(CONV_ARGUMENTS) {
    uint rest = get_group_id(0);
    const int m0 = take(&rest, CEIL_DIV(p.m, CHANNELS)) * CHANNELS;
    const Phase x = phase_of(w.x, take(&rest, w.x.phases));
    const Phase y = phase_of(w.y, take(&rest, w.y.phases));
    const uint pixels = w.images * w.y.phase_outputs * w.x.phase_outputs;
    const uint first = take(&rest, CEIL_DIV(pixels, ITEMS * PIXELS)) * ITEMS * PIXELS;
    const int group = rest;

    Spot spots[PIXELS];
    real sums[CHANNELS][PIXELS];
    int filter_at[CHANNELS];
    UNROLL for (int j = 0; j < PIXELS; j++)
        spots[j] = spot_of(first + j * ITEMS + get_local_id(0), y, x, w);
    UNROLL for (int i = 0; i < CHANNELS; i++) {
        filter_at[i] = PLANE(a, 0, group, MIN(m0 + i, p.m - 1));
        UNROLL for (int j = 0; j < PIXELS; j++) sums[i][j] = 0;
    }

    NO_UNROLL for (int r = 0; r < y.taps; r++) {
        NO_UNROLL for (int s = 0; s < x.taps; s++) {
            bool inside[PIXELS], any_inside = false;
            uint input_at[PIXELS];
            UNROLL for (int j = 0; j < PIXELS; j++) {
                const int row = spots[j].y0 + r * w.y.reach, column = spots[j].x0 + s * w.x.reach;
                inside[j] = INSIDE(w.y, row) && INSIDE(w.x, column);
                input_at[j] = PLANE(b, spots[j].image, group, 0) + INPUT_AT(row, column);
                any_inside |= inside[j];
            }
            global const stored *weights = a + (y.first_tap + r * w.y.tap_step) * w.x.taps +
                                           x.first_tap + s * w.x.tap_step;
            global const stored *inputs = b;
            _Pragma("unroll 4") for (int c = any_inside ? w.channels : 0; c > 0; c--) {
                real values[PIXELS];
                UNROLL for (int j = 0; j < PIXELS; j++)
                    values[j] = inside[j] ? LOAD(inputs + input_at[j]) : 0;
                UNROLL for (int i = 0; i < CHANNELS; i++) {
                    const real weight = LOAD(weights + filter_at[i]);
                    UNROLL for (int j = 0; j < PIXELS; j++) sums[i][j] += weight * values[j];
                }
                weights += w.w_channel;
                inputs += p.b.down;
            }
        }
    }

    // The sums move up, so that the epilogue is compiled once for each pixel.
    NO_UNROLL for (int m = m0; m < MIN(m0 + CHANNELS, p.m); m++) {
        UNROLL for (int j = 0; j < PIXELS; j++) {
            if (spots[j].exists) FINISH_PIXEL(sums[0][j], spots[j].image, group, m, spots[j].pixel);
            UNROLL for (int i = 1; i < CHANNELS; i++) sums[i - 1][j] = sums[i][j];
        }
    }
}
