// A vector lane for each output, on a CPU. A task takes a strip of up to STRIP vectors of outputs,
// and reads BLOCK rows of it side by side. Short contiguous rows are gathered into the lanes.

#define BLOCK 8
#include "types.h"
#include "out_of_line.h"
#include "vector.h"
#include "lanes.h"
#include "fold.h"

// Lanes past `count` may hold anything.
INLINE vec load_lanes(global const stored *x, long at, long count, const Reduction r) {
    if (r.inner_stride == 1 && at + WIDTH <= r.x_size) return LOAD_VEC(x + at);
    Lanes v;
    UNROLL for (int l = 0; l < WIDTH; l++)
        v.lane[l] = LOAD(x + at + MIN(l, count - 1) * r.inner_stride);
    return v.whole;
}

OUT_OF_LINE void run_share(REDUCE_ARGUMENTS, const int strip, const long share, const long first) {
    State states[STRIP];
    const long strips = CEIL_DIV(r.inner, strip), tasks = r.outer * r.parts * strips;
    NO_UNROLL for (long task = first; task < MIN(first + share, tasks); task++) {
        const long inner = task % strips * strip, outer = task / strips / r.parts;
        const int part = task / strips % r.parts, count = TERMS_OF(part);
        const int outputs = MIN(strip, r.inner - inner), vectors = CEIL_DIV(outputs, WIDTH);
        long row = START_OF(outer, part, inner);
        NO_UNROLL for (int v = 0; v < vectors; v++) states[v] = EMPTY;
        NO_UNROLL for (int done = 0; done < count; done += BLOCK, row += BLOCK * r.length_stride) {
            const long last = r.length_stride > 0 ? row + (BLOCK - 1) * r.length_stride : row;
            const bool whole = done + BLOCK <= count && last + vectors * WIDTH <= r.x_size;
            if (r.inner_stride == 1 && whole) {
                NO_UNROLL for (int v = 0; v < vectors; v++) {
                    vec terms[BLOCK];
                    UNROLL for (int i = 0; i < BLOCK; i++)
                        terms[i] = LOAD_VEC(x + row + i * r.length_stride + v * WIDTH);
                    states[v] = absorb(states[v], terms, (ivec)(done), 1, SIGN);
                }
                continue;
            }
            vec terms[BLOCK];
            UNROLL for (int i = 0; i < BLOCK; i++) terms[i] = NOTHING;
            NO_UNROLL for (int v = 0; v < vectors; v++) {
                const long at = row + v * WIDTH * r.inner_stride;
                NO_UNROLL for (int i = 0; i < MIN(BLOCK, count - done); i++)
                    terms[i] = load_lanes(x, at + i * r.length_stride, outputs - v * WIDTH, r);
                states[v] = absorb(states[v], terms, (ivec)(done), 1, SIGN);
            }
        }
        NO_UNROLL for (int v = 0; v < vectors; v++) {
            const long at = (outer * r.parts + part) * r.inner + inner + v * WIDTH;
            if (FOLD != ARGMAX && !r.half_result && outputs - v * WIDTH >= WIDTH)
                STORE_REALS(global, finished(states[v], r), values + at);
            else
                STORE_LANES(states[v], outputs - v * WIDTH, outer, part, inner + v * WIDTH);
        }
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void cpu_item(
    REDUCE_ARGUMENTS, const int strip, const long share) {
    run_share(x, earlier, values, places, r, strip, share, get_group_id(0) * share);
}
