// Whole vectors for each output, on a CPU: it streams through contiguous rows, and folds the lanes
// at the end of each. A work-group takes `share` neighbouring rows, or parts of rows.

#define BLOCK 8
#include "types.h"
#include "vector.h"
#include "lanes.h"
#include "fold.h"

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void cpu_group(REDUCE_ARGUMENTS,
                                                                     const long share) {
    const long first = get_group_id(0) * share, end = MIN(first + share, r.outer * r.parts);
    long outer = first / r.parts;
    int part = first % r.parts;
    NO_UNROLL for (long task = first; task < end; task++) {
        const long start = START_OF(outer, part, 0);
        const int count = TERMS_OF(part);
        State s = EMPTY;
        vec terms[BLOCK];
        int done = 0;
        NO_UNROLL for (; done + BLOCK * WIDTH <= count; done += BLOCK * WIDTH) {
            global const stored *from = x + start + done;
            UNROLL for (int i = 0; i < BLOCK * WIDTH; i += 64 / sizeof(stored))
                PREFETCH(from + i + 2048 / sizeof(stored));
            UNROLL for (int i = 0; i < BLOCK; i++) terms[i] = LOAD_VEC(from + i * WIDTH);
            s = absorb(s, terms, lanes_from(done), WIDTH, SIGN);
        }
        NO_UNROLL for (; done < count; done += WIDTH) {
            const int readable = start + done + WIDTH <= r.x_size ? WIDTH : count - done;
            vec v = gather(x + start + done, 1, readable);
            v = lanes_from(done) < (ivec)(count) ? v : (vec)(NOTHING);
            s = merge(s, state_of(v * SIGN, lanes_from(done)), true);
        }
        s = fold_lanes(s);
        STORE_RESULT(finished(s, r).s0, PLACE_IN(s).s0, outer, part, 0);
        outer += part + 1 == r.parts;
        part = part + 1 == r.parts ? 0 : part + 1;
    }
}
