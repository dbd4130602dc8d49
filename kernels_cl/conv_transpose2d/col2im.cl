// Adds up the windows that a matmul left in `columns`, [image][channel][row][column][input pixel],
// and applies the epilogue. `p` numbers the channels of all groups in a row.
//
// On a GPU, a work-item gathers one pixel of CHANNELS channels. On a CPU, a task adds the inputs'
// rows into a private block of `rows` × `width` outputs, for each of `share` channels.

#include "types.h"
#ifdef WIDTH
#include "vector.h"
#include "lanes.h"
#endif
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"

#define PIXELS ((long)w.y.in * w.x.in)
#define ROW_OF(image, channel, r, s, row)                                                         \
    (columns + ((((long)(image) * p.m + (channel)) * w.y.taps + (r)) * w.x.taps + (s)) * PIXELS + \
     (long)(row) * w.x.in)

#ifdef WIDTH

#include "conv2d/cpu/cpu_image.h"

// The first input whose place, `origin` + input × the stride, is `place` or later.
INLINE int first_input(int place, int origin, const Axis axis) {
    return place > origin ? MIN(CEIL_DIV(place - origin, axis.out_step), axis.in) : 0;
}

INLINE void add_row(real *to, global const stored *from, int count, int step) {
    int j = 0;
    if (step == 1) {
        NO_UNROLL for (; j + WIDTH <= count; j += WIDTH)
            PUT_PRIVATE(LOAD_REALS(private, to + j) + LOAD_VEC(from + j), to + j);
    } else if (step == 2) {
        NO_UNROLL for (; j + WIDTH <= count; j += WIDTH) {
            const vec x = LOAD_VEC(from + j);
            vec low = 0, high = 0;
            low.even = x.lo;
            high.even = x.hi;
            PUT_PRIVATE(LOAD_REALS(private, to + 2 * j) + low, to + 2 * j);
            PUT_PRIVATE(LOAD_REALS(private, to + 2 * j + WIDTH) + high, to + 2 * j + WIDTH);
        }
    }
    NO_UNROLL for (; j < count; j++) to[(long)j * step] += LOAD(from + j);
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void col2im(
    CONV_ARGUMENTS, global const stored *columns, const int4 block) {
    vec sums[BLOCK_REALS / WIDTH + 2];
    const int rows = block.x, width = block.y, share = block.z;
    FOR_EACH_OF(task, block.w) {
        uint image = task;
        const int x0 = take(&image, CEIL_DIV(w.x.out, width)) * width;
        const int y0 = take(&image, CEIL_DIV(w.y.out, rows)) * rows;
        const int m0 = take(&image, CEIL_DIV(p.m, share)) * share;
        const int high = MIN(rows, w.y.out - y0), wide = MIN(width, w.x.out - x0);
        const int plane = high * wide, channels = MIN(share, p.m - m0);
        for (int v = 0; v <= channels * plane / WIDTH; v++) sums[v] = 0;
        NO_UNROLL for (int r = 0; r < w.y.taps; r++) {
            const int top = r * w.y.dilation - w.y.pad - y0;
            const int i0 = first_input(0, top, w.y), i1 = first_input(high, top, w.y);
            NO_UNROLL for (int s = 0; s < (i0 < i1 ? w.x.taps : 0); s++) {
                const int left = s * w.x.dilation - w.x.pad - x0;
                const int j0 = first_input(0, left, w.x), j1 = first_input(wide, left, w.x);
                NO_UNROLL for (int m = 0; m < channels; m++)
                    NO_UNROLL for (int i = i0; i < i1; i++)
                        add_row((real *)sums + m * plane + (top + i * w.y.out_step) * wide + left +
                                    j0 * w.x.out_step,
                                ROW_OF(image, m0 + m, r, s, i) + j0, j1 - j0, w.x.out_step);
            }
        }
        NO_UNROLL for (int m = 0; m < channels; m++)
            deliver((const real *)sums + m * plane, wide, high, wide,
                    SINK((int)image, 0, m0 + m, 0), y0 * w.x.out + x0, w.x.out, 1, p, e);
    }
}

#else

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void col2im(
    CONV_ARGUMENTS, global const stored *restrict columns) {
    uint rest = get_global_id(0);
    uint j = take(&rest, w.x.out), i = take(&rest, w.y.out);
    const int pixel = i * w.x.out + j, m0 = take(&rest, CEIL_DIV(p.m, CHANNELS)) * CHANNELS;
    if (rest >= w.images) return;
    const Phase y = phase_of(w.y, take(&i, w.y.out_step));
    const Phase x = phase_of(w.x, take(&j, w.x.out_step));
    const int image = rest;
    const long channel_step = w.y.taps * w.x.taps * PIXELS;

    real sums[CHANNELS];
    UNROLL for (int m = 0; m < CHANNELS; m++) sums[m] = 0;
    for (int r = 0, row = y.origin + i; r < y.taps; r++, row += w.y.reach) {
        if (!INSIDE(w.y, row)) continue;
        for (int s = 0, column = x.origin + j; s < x.taps; s++, column += w.x.reach) {
            if (!INSIDE(w.x, column)) continue;
            global const stored *from = ROW_OF(image, m0, y.first_tap + r * w.y.tap_step,
                                               x.first_tap + s * w.x.tap_step, row) + column;
            UNROLL for (int m = 0; m < CHANNELS; m++)
                if (m0 + m < p.m) sums[m] += LOAD(from + m * channel_step);
        }
    }
    UNROLL for (int m = 0; m < CHANNELS; m++)
        if (m0 + m < p.m) FINISH_PIXEL(sums[m], image, 0, m0 + m, pixel);
}

#endif
