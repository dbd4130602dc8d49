// A work-item for each output, on a GPU. Neighbours take neighbouring outputs, so they read in
// order when the reduced axis is strided, and share cache lines when it is contiguous and short.

#define BLOCK 8
#include "types.h"
#include "lanes.h"
#include "fold.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void item(REDUCE_ARGUMENTS) {
    const long output = get_global_id(0);
    if (output >= r.outer * r.inner) return;
    const long outer = r.outer > 1 ? output / r.inner : 0, inner = output - outer * r.inner;
    x += START_OF(outer, 0, inner);
    State s = EMPTY;
    for (int done = 0; done < r.part_length; done += BLOCK, x += BLOCK * r.length_stride) {
        real terms[BLOCK];
        UNROLL for (int i = 0; i < BLOCK; i++)
            terms[i] = done + i < r.length ? LOAD(x + i * r.length_stride) : NOTHING;
        s = absorb(s, terms, done, 1, SIGN);
    }
    STORE_RESULT(finished(s, r), PLACE_IN(s), outer, 0, inner);
}
