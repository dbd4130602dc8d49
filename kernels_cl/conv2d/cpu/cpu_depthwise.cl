// Depthwise convolution on a CPU, for images with their channels last, in whole vectors.
//
// A task is `share` rows of the result, and a register tile is VECTORS vectors of one pixel. Taps
// that fall on the padding are left out. matmul/pack.cl filled `panels`: [vector][tap][lane]. `p`
// numbers the channels of all groups in a row.

#include "types.h"
#include "vector.h"
#include "lanes.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"
#include "cpu_image.h"

// The taps that reach inside the image, from an input at `origin` on.
typedef struct {
    int first, end;
} Taps;

INLINE Taps taps_inside(const Axis axis, int origin) {
    Taps taps = {0, axis.taps};
    while (taps.first < taps.end && origin + taps.first * axis.reach < 0) taps.first++;
    while (taps.first < taps.end && origin + (taps.end - 1) * axis.reach >= axis.in) taps.end--;
    return taps;
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void cpu_depthwise(
    CONV_ARGUMENTS, global const real *panels, const int share) {
    const int taps = w.y.taps * w.x.taps, all_rows = w.images * w.y.out;
    FOR_EACH_OF(task, CEIL_DIV(all_rows, share)) {
        NO_UNROLL for (int n = task * share; n < MIN(all_rows, (task + 1) * share); n++) {
            const int image = n / w.y.out, i = n % w.y.out, y0 = i * w.y.step - w.y.pad;
            const Taps rows = taps_inside(w.y, y0);
            const Sink sink = SINK(image, 0, 0, 0);
            NO_UNROLL for (int j = 0, x0 = -w.x.pad; j < w.x.out; j++, x0 += w.x.step) {
                const Taps columns = taps_inside(w.x, x0);
                global const stored *corner =
                    b + PLANE(b, image, 0, 0) + (long)y0 * w.y.pitch + (long)x0 * w.x.pitch;
                NO_UNROLL for (int m = 0; m < p.m; m += VECTORS * WIDTH) {
                    // Past the last vector of channels, it is computed again.
                    long at[VECTORS];
                    vec sums[VECTORS];
                    UNROLL for (int v = 0; v < VECTORS; v++) {
                        at[v] = MIN(m + v * WIDTH, p.m - WIDTH);
                        sums[v] = 0;
                    }
                    NO_UNROLL for (long r = rows.first; r < rows.end; r++) {
                        NO_UNROLL for (long s = columns.first; s < columns.end; s++) {
                            global const stored *x =
                                corner + r * w.y.reach * w.y.pitch + s * w.x.reach * w.x.pitch;
                            global const real *tap = panels + (r * w.x.taps + s) * WIDTH;
                            UNROLL for (int v = 0; v < VECTORS; v++)
                                sums[v] +=
                                    LOAD_VEC(x + at[v]) * LOAD_REALS(global, tap + at[v] * taps);
                        }
                    }
                    UNROLL for (int v = 0; v < VECTORS; v++)
                        deliver_channels(sums[v], sink, i * w.x.out + j, at[v], p, e);
                }
            }
        }
    }
}
