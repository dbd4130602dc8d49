// Depthwise convolution on a GPU, with the channels last. A work-item has four channels of RUN
// outputs along a row, and neighbours take neighbouring channels.
//
// A window that is TAPS wide, with no stride or dilation along rows, reads each input once for all
// its outputs. With TAPS at 0, it may be any.

#include "types.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"

INLINE real4 input_at(global const stored *x, int row, int column, const Windows w) {
    const bool inside = INSIDE(w.x, column) & INSIDE(w.y, row);
    const real4 four = LOAD_ALIGNED4(x + (inside ? (int)INPUT_AT(row, column) : 0));
    return inside ? four : (real4)(0);
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void depthwise_last(CONV_ARGUMENTS) {
    uint rest = get_global_id(0);
    const int channel = 4 * take(&rest, p.inner_batches / 4), row = take(&rest, w.y.out);
    const int column0 = take(&rest, CEIL_DIV(w.x.out, RUN)) * RUN, image = rest;
    if (rest >= w.images) return;

    real4 sums[RUN];
    UNROLL for (int i = 0; i < RUN; i++) sums[i] = 0;
    a += channel, b += PLANE(b, image, channel, 0);
    NO_UNROLL for (int r = 0; r < w.y.taps; r++, a += w.x.taps * p.inner_batches) {
        const int y = row * w.y.step + r * w.y.reach - w.y.pad, x = column0 * w.x.step - w.x.pad;
#if TAPS
        real4 weights[TAPS];
        UNROLL for (int s = 0; s < TAPS; s++) weights[s] = LOAD_ALIGNED4(a + s * p.inner_batches);
        UNROLL for (int n = 0; n < RUN + TAPS - 1; n++) {
            const real4 four = input_at(b, y, x + n, w);
            UNROLL for (int s = 0; s < TAPS; s++)
                if (n >= s && n - s < RUN) sums[n - s] += weights[s] * four;
        }
#else
        for (int s = 0; s < w.x.taps; s++) {
            const real4 weights = LOAD_ALIGNED4(a + s * p.inner_batches);
            UNROLL for (int i = 0; i < RUN; i++)
                sums[i] += weights * input_at(b, y, x + i * w.x.step + s * w.x.reach, w);
        }
#endif
    }

    // Addends are nearly always the same for a whole row.
    const int first = row * w.x.out + column0;
    const bool is_aligned = !((p.out.offset | p.out.outer | p.out.across) & 3) && p.out.inner == 1;
    real4 added = 0;
    NO_UNROLL for (int pixel = first; pixel < first + MIN(RUN, w.x.out - column0); pixel++) {
#define EACH_CHANNEL(f) (real4)(f(0, x), f(1, y), f(2, z), f(3, w))
#define ADDED(n, lane) \
    ADDEND(bias, image, channel + n, 0, pixel) + ADDEND(residual, image, channel + n, 0, pixel)
#define FINISHED(n, lane) activate(sums[0].lane * e.alpha + added.lane, e)
        if (pixel == first || p.bias.across | p.residual.across) added = EACH_CHANNEL(ADDED);
        const real4 four = EACH_CHANNEL(FINISHED);
        global stored *to = RESULT(out, image, channel, 0, pixel);
        if (is_aligned) STORE_ALIGNED4(four, to);
        else UNROLL for (int n = 0; n < 4; n++) STORE(((const real *)&four)[n], to + n * p.out.inner);
        UNROLL for (int i = 1; i < RUN; i++) sums[i - 1] = sums[i];
    }
}
