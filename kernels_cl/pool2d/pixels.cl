// A work-item for each output, or on a CPU for a run of them. Neighbours take neighbouring columns,
// or on a GPU, channels where those come last.

#include "types.h"
#include "pool.h"

// A GPU divides 32 bits several times as fast as 64.
INLINE ulong digit_of(ulong *index, ulong base, ulong size) {
    const ulong whole = *index;
    *index = size >> 32 ? whole / base : (uint)whole / (uint)base;
    return whole - *index * base;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void pixels(
    global const stored *x, global stored *out, const Pool p, const long run) {
    const ulong area = (ulong)p.rows.out * p.columns.out, size = p.images * p.channels * area;
    const ulong first = get_global_id(0) * run;
    for (ulong output = first; output < MIN(first + run, size); output++) {
        ulong rest = output;
        const bool is_last = ITEMS > 1 && p.out_strides[1] == 1;
        long channel = is_last ? digit_of(&rest, p.channels, size) : 0;
        const int column = digit_of(&rest, p.columns.out, size);
        const int row = digit_of(&rest, p.rows.out, size);
        if (!is_last) channel = digit_of(&rest, p.channels, size);
        const ulong image = rest;
        const long origin = p.x_offset + (long)image * p.x_strides[0] + channel * p.x_strides[1];

        real result = NOTHING;
        int y = row * p.rows.stride - p.rows.pad;
        for (int r = 0; r < p.rows.taps; r++, y += p.rows.dilation) {
            if (y < 0 || y >= p.rows.length) continue;
            int at = column * p.columns.stride - p.columns.pad;
            for (int s = 0; s < p.columns.taps; s++, at += p.columns.dilation) {
                const bool inside = at >= 0 && at < p.columns.length;
                const real term =
                    inside ? LOAD(x + origin + y * p.x_strides[2] + at * p.x_strides[3]) : NOTHING;
                result = FOLDED(result, term);
            }
        }
        if (!p.is_max) result /= (real)counted_taps(p.rows, row) * counted_taps(p.columns, column);
        STORE(result, out + p.out_offset + (long)image * p.out_strides[0] +
                          channel * p.out_strides[1] + row * p.out_strides[2] +
                          column * p.out_strides[3]);
    }
}
