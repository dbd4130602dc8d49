// out = epilogue(x, bias, residual) over operands with any strides. It serves copies, widening
// casts and what didn't fit into a product's epilogue. A work-item takes runs of RUN elements.
// An `x` that is wider than `real` holds indices, which are copied as they are.

#include "types.h"
#include "epilogue.h"

#define RANK 8

typedef struct {
    long offset, strides[RANK];
} View;

// Axes are listed fastest first.
typedef struct {
    View x, bias, residual, out;
    long size, lengths[RANK];
    int rank, x_bytes;
} Layout;

INLINE real load_widened(global const uchar *x, long at, int bytes) {
    if (bytes == sizeof(real)) return ((global const real *)x)[at];
    return bytes == 2 ? vload_half(at, (global const half *)x) : ((global const float *)x)[at];
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void strided(
    global const uchar *x, global const stored *bias, global const stored *residual,
    global stored *out, const Layout l, const Epilogue e) {
    for (long at = get_global_id(0) * RUN; at < l.size; at += get_global_size(0) * RUN) {
        const long end = MIN(at + RUN, l.size);
        for (long next = at; next < end;) {
            long x_at = l.x.offset, bias_at = l.bias.offset, residual_at = l.residual.offset;
            long out_at = l.out.offset, rest = next, count = end - next;
            UNROLL for (int axis = 0; axis < RANK; axis++) {
                if (axis < l.rank) {
                    const long slower = axis + 1 < l.rank ? rest / l.lengths[axis] : 0;
                    const long index = rest - slower * l.lengths[axis];
                    if (axis == 0) count = MIN(count, l.lengths[0] - index);
                    x_at += index * l.x.strides[axis];
                    bias_at += index * l.bias.strides[axis];
                    residual_at += index * l.residual.strides[axis];
                    out_at += index * l.out.strides[axis];
                    rest = slower;
                }
            }
            for (long i = 0; i < count; i++) {
                if (l.x_bytes > sizeof(real)) {
                    ((global long *)out)[out_at + i * l.out.strides[0]] =
                        ((global const long *)x)[x_at + i * l.x.strides[0]];
                    continue;
                }
                real value = load_widened(x, x_at + i * l.x.strides[0], l.x_bytes) * e.alpha;
                if (e.has_bias) value += LOAD(bias + bias_at + i * l.bias.strides[0]);
                if (e.has_residual)
                    value += LOAD(residual + residual_at + i * l.residual.strides[0]);
                STORE(activate(value, e), out + out_at + i * l.out.strides[0]);
            }
            next += count;
        }
    }
}
