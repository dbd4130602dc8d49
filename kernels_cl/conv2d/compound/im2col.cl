// Writes every window out, as `columns`: [image][channel][row][column][pitch pixels].
//
// On a GPU, a work-item takes one pixel of `share` channels. On a CPU, a task is one row of taps of
// `share` channels, and `pitch` leaves a vector for what a copy spills.

#include "types.h"
#ifdef WIDTH
#include "vector.h"
#include "lanes.h"
#endif
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"

#define ARGUMENTS CONV_ARGUMENTS, global stored *UNIQUE columns, const int pitch, const int share
#define TERM(image, channel, r) \
    (columns + (((long)(image) * channels + (channel)) * w.y.taps + (r)) * w.x.taps * pitch)

#ifdef WIDTH

#include "conv2d/cpu/cpu_image.h"

#define BAND 16
DEFINE_COPY(copy_out, global stored, STORE_VEC)

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void im2col(ARGUMENTS) {
    const int channels = w.channels * p.inner_batches, blocks = CEIL_DIV(channels, share);
    FOR_EACH_OF(task, w.images * blocks * w.y.taps) {
        uint image = task;
        const int r = take(&image, w.y.taps), channel0 = take(&image, blocks) * share;
        NO_UNROLL for (int c = channel0; c < MIN(channel0 + share, channels); c++)
            NO_UNROLL for (int row = 0; row < w.y.out; row += BAND)
                NO_UNROLL for (int s = 0; s < w.x.taps; s++)
                    copy_out(TERM(image, c, r) + (long)s * pitch + row * w.x.out, w.x.out,
                             MIN(BAND, w.y.out - row), w.x.out, b, PLANE(b, (int)image, 0, c),
                             row * w.y.step + r * w.y.reach - w.y.pad, s * w.x.reach - w.x.pad,
                             p.b.down, w);
    }
}

#else

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void im2col(ARGUMENTS) {
    const int channels = w.channels * p.inner_batches;
    uint rest = get_group_id(0);
    const uint first = take(&rest, CEIL_DIV((uint)w.images * p.n, ITEMS)) * ITEMS;
    const Spot spot = spot_of(first + get_local_id(0), phase_of(w.y, 0), phase_of(w.x, 0), w);
    if (!spot.exists) return;
    const int channel0 = rest * share, count = MIN(share, channels - channel0);
    const long channel_step = (long)w.y.taps * w.x.taps * pitch;
    for (int r = 0; r < w.y.taps; r++) {
        for (int s = 0; s < w.x.taps; s++) {
            const int row = spot.y0 + r * w.y.reach, column = spot.x0 + s * w.x.reach;
            const bool inside = INSIDE(w.y, row) && INSIDE(w.x, column);
            const uint at = PLANE(b, spot.image, 0, channel0) + INPUT_AT(row, column);
            global stored *to = TERM(spot.image, channel0, r) + (long)s * pitch + spot.pixel;
            _Pragma("unroll 4") for (int c = 0; c < count; c++)
                STORE(inside ? LOAD(b + (at + c * (uint)p.b.down)) : 0, to + c * channel_step);
        }
    }
}

#endif
