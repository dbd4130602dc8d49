// Pooling on a CPU, in vectors. For each row of outputs, the window's rows are folded into one
// padded line, and then the window's columns along that line. A work-group takes `share` such rows.

#include "types.h"
#include "vector.h"
#include "pool.h"

INLINE vec every(const real *line, int stride) {
    if (stride == 1) return LOAD_REALS(private, line);
    if (stride == 2)
        return (vec)(LOAD_REALS(private, line).even, LOAD_REALS(private, line + WIDTH).even);
    Lanes v;
    UNROLL for (int l = 0; l < WIDTH; l++) v.lane[l] = line[l * stride];
    return v.whole;
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void separable(
    global const stored *x, global stored *out, const Pool p, const long share, const int used) {
    real line[LINE], counts[LINE];
    const Side rows = p.rows, columns = p.columns;
    const vec nothing = (vec)(NOTHING);
    NO_UNROLL for (int at = 0; at < used; at += WIDTH) STORE_REALS(private, nothing, line + at);
    if (!p.is_max)
        NO_UNROLL for (int at = 0; at < columns.out + WIDTH; at++)
            counts[at] = counted_taps(columns, MIN(at, columns.out - 1));

    const long first = get_group_id(0) * share;
    const long end = MIN(first + share, p.images * p.channels * rows.out);
    long image = first / rows.out / p.channels, channel = first / rows.out % p.channels;
    int row = first % rows.out;
    NO_UNROLL for (long task = first; task < end; task++) {
        const long plane = p.x_offset + image * p.x_strides[0] + channel * p.x_strides[1];
        NO_UNROLL for (int at = 0; at < columns.length; at += WIDTH) {
            vec folded = nothing;
            int y = row * rows.stride - rows.pad;
            NO_UNROLL for (int r = 0; r < rows.taps; r++, y += rows.dilation) {
                if (y < 0 || y >= rows.length) continue;
                const long from = plane + y * p.x_strides[2] + at;
                const int readable = from + WIDTH <= p.x_size ? WIDTH : columns.length - at;
                const vec term = gather(x + from, 1, readable);
                folded = FOLDED(folded, term);
            }
            STORE_REALS(private, folded, line + columns.pad + at);
        }
        STORE_REALS(private, nothing, line + columns.pad + columns.length);

        global stored *to = out + p.out_offset + image * p.out_strides[0] +
                            channel * p.out_strides[1] + row * p.out_strides[2];
        const real counted_rows = p.is_max ? 1 : counted_taps(rows, row);
        NO_UNROLL for (int next = 0; next < columns.out; next += WIDTH) {
            // The last vector overlaps the one before it, if there is one.
            const int at = next ? MIN(next, columns.out - WIDTH) : 0;
            vec folded = nothing;
            NO_UNROLL for (int s = 0; s < columns.taps; s++) {
                const vec term =
                    every(line + at * columns.stride + s * columns.dilation, columns.stride);
                folded = FOLDED(folded, term);
            }
            if (!p.is_max) folded /= LOAD_REALS(private, counts + at) * counted_rows;
            scatter(folded, to + at * p.out_strides[3], p.out_strides[3], columns.out - at);
        }

        if (++row == rows.out) {
            row = 0;
            if (++channel == p.channels) channel = 0, image++;
        }
    }
}
