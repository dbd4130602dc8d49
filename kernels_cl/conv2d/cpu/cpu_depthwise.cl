// Depthwise convolution on a CPU, for images with their channels last, in whole vectors.
//
// A task is `share` rows of the result. A register tile is PIXELS neighbours in a row, by VECTORS
// vectors of channels. Taps that fall on the padding are left out. matmul/pack.cl filled `panels`:
// [vector][tap][lane]. `p` numbers the channels of all groups in a row.

#include "types.h"
#include "out_of_line.h"
#include "vector.h"
#include "lanes.h"
#include "epilogue.h"
#include "cpu_activation.h"
#include "matmul/product.h"
#include "conv2d/windows.h"
#include "cpu_image.h"

#define EACH_SUM UNROLL for (int j = 0; j < PIXELS; j++) UNROLL for (int v = 0; v < VECTORS; v++)

// The tile whose first window starts at (y0, x0). Its second vector lies `next` further.
INLINE void sum_tile(vec sums[PIXELS][VECTORS], global const stored *image, int y0, int x0,
                     global const real *filter, long next, const bool at_edge, const Windows w) {
    const long across = (long)w.x.step * w.x.pitch, taps = w.y.taps * w.x.taps;
    EACH_SUM sums[j][v] = 0;
    NO_UNROLL for (int r = 0, y = y0; r < w.y.taps; r++, y += w.y.reach) {
        if (!INSIDE(w.y, y)) continue;
        global const real *tap = filter + r * w.x.taps * WIDTH;
        global const stored *x = image + (long)y * w.y.pitch + (long)x0 * w.x.pitch;
        NO_UNROLL for (int s = 0, column = x0; s < w.x.taps; s++, column += w.x.reach) {
            vec weights[VECTORS];
            UNROLL for (int v = 0; v < VECTORS; v++)
                weights[v] = LOAD_REALS(global, tap + v * next * taps);
            EACH_SUM if (!at_edge || INSIDE(w.x, column + j * w.x.step))
                sums[j][v] += LOAD_VEC(x + j * across + v * next) * weights[v];
            tap += WIDTH, x += (long)w.x.reach * w.x.pitch;
        }
    }
}

OUT_OF_LINE void run_row(CONV_ARGUMENTS, global const real *panels, int image, int row) {
    const Sink sink = SINK(image, 0, 0, 0);
    const int y0 = row * w.y.step - w.y.pad;
    const int span = (PIXELS - 1) * w.x.step + (w.x.taps - 1) * w.x.reach;
    const bool simple = !e.has_residual && (!e.has_bias || (p.bias.down == 1 && !p.bias.across));
    b += PLANE(b, image, 0, 0);
    NO_UNROLL for (int column = 0; column < w.x.out; column += PIXELS) {
        const int x0 = column * w.x.step - w.x.pad, pixel = row * w.x.out + column;
        const int count = MIN(PIXELS, w.x.out - column);
        NO_UNROLL for (long m = 0; m < p.m; m += VECTORS * WIDTH) {
            // A last vector that is alone is computed twice.
            const long next = m + WIDTH < p.m ? WIDTH : 0;
            global const real *filter = panels + m * w.y.taps * w.x.taps;
            vec sums[PIXELS][VECTORS];
            if (x0 < 0 || x0 + span >= w.x.in) sum_tile(sums, b + m, y0, x0, filter, next, true, w);
            else sum_tile(sums, b + m, y0, x0, filter, next, false, w);

            global stored *to = sink.out + pixel * p.out.across + m;
            if (simple) {
                vec added[VECTORS];
                UNROLL for (int v = 0; v < VECTORS; v++)
                    added[v] = e.has_bias ? LOAD_VEC(sink.bias + m + v * next) : (vec)(NO_ADDEND);
                EACH_SUM sums[j][v] = sums[j][v] * e.alpha + added[v];
                if (e.activation == CLIP) EACH_SUM sums[j][v] = clip(sums[j][v], e.low, e.high);
                if (e.activation <= CLIP) {
                    EACH_SUM if (j < count) STORE_VEC(sums[j][v], to + j * p.out.across + v * next);
                    continue;
                }
            }
            vec kept[PIXELS * VECTORS];
            EACH_SUM kept[j * VECTORS + v] = sums[j][v];
            if (simple) activate_all(kept, count * VECTORS, &e);
            NO_UNROLL for (uint n = 0; n < count * VECTORS; n++) {
                const long j = n / VECTORS, at = n % VECTORS * next;
                if (simple) STORE_VEC(kept[n], to + j * p.out.across + at);
                else deliver_channels(kept[n], sink, pixel + j, m + at, p, e);
            }
        }
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void cpu_depthwise(
    CONV_ARGUMENTS, global const real *panels, const int share) {
    const int rows = w.images * w.y.out;
    FOR_EACH_OF(task, CEIL_DIV(rows, share))
        NO_UNROLL for (int n = task * share; n < MIN(rows, (task + 1) * share); n++)
            run_row(a, b, bias, residual, out, partial, p, e, w, panels, n / w.y.out, n % w.y.out);
}
