// Pooling on a GPU for images with their channels last. A work-item has four channels of an output.

#include "types.h"
#include "pool.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void fours(
    global const stored *x, global stored *out, const Pool p) {
    const uint item = get_global_id(0), pixel = item / (uint)(p.channels / 4);
    const uint line = pixel / p.columns.out, image = line / p.rows.out;
    const int column = pixel % p.columns.out, row = line % p.rows.out;
    const long channel = 4 * item - pixel * (uint)p.channels;
    if (image >= p.images) return;
    x += p.x_offset + image * p.x_strides[0] + channel;

    real4 result = NOTHING;
    int y = row * p.rows.stride - p.rows.pad;
    for (int r = 0; r < p.rows.taps; r++, y += p.rows.dilation) {
        int at = column * p.columns.stride - p.columns.pad;
        _Pragma("unroll 3") for (int s = 0; s < p.columns.taps; s++, at += p.columns.dilation) {
            const bool inside = (uint)y < p.rows.length && (uint)at < p.columns.length;
            const real4 four = LOAD_ALIGNED4(x + (inside ? y * p.x_strides[2] + at * p.x_strides[3] : 0));
            const real4 term = inside ? four : (real4)(NOTHING);
            result = (real4)(FOLDED(result.x, term.x), FOLDED(result.y, term.y),
                             FOLDED(result.z, term.z), FOLDED(result.w, term.w));
        }
    }
    if (!p.is_max) result /= (real)counted_taps(p.rows, row) * counted_taps(p.columns, column);
    STORE_ALIGNED4(result, out + p.out_offset + image * p.out_strides[0] + channel +
                               row * p.out_strides[2] + column * p.out_strides[3]);
}
