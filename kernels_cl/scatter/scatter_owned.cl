// A task goes through a part of the indices, for a range of rows and some columns that it alone
// writes. With several parts, each has a copy of the result, and scatter_join.cl folds those.

#include "scatter.h"

INLINE void run(const int fold, const long columns, SCATTER_ARGUMENTS(element), long part, long top,
                long bottom, long left) {
    global element *to = (s.parts > 1 ? own + part * s.rows * s.width : out) + left;
    for (long row = top; row < bottom; row++)
        for (long c = 0; c < columns; c++)
            to[row * s.width + c] = part ? neutral(fold) : BASE(row, left + c);
    const long share = CEIL_DIV(s.count, s.parts);
    for (long i = part * share; i < MIN(s.count, (part + 1) * share); i++) {
        const long row = INDEX(i);
        if (row < top || row >= bottom) continue;
        for (long c = 0; c < columns; c++)
            to[row * s.width + c] = folded(fold, to[row * s.width + c], TERM(i, left + c));
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void scatter_owned(
    SCATTER_ARGUMENTS(element)) {
    const long blocks = CEIL_DIV(s.width, s.columns), height = CEIL_DIV(s.rows, s.ranges);
    FOR_TASKS(task, s.parts * s.ranges * blocks, s.each) {
        const long left = task % blocks * s.columns, top = task / blocks % s.ranges * height;
        const long part = task / blocks / s.ranges, bottom = MIN(s.rows, top + height);
#define ONE(fold) run(fold, 1, base, index, terms, own, out, s, part, top, bottom, left)
#define ALL(fold) run(fold, s.columns, base, index, terms, own, out, s, part, top, bottom, left)
        if (ITEMS > 1 || s.columns == 1) {
            BY_FOLD(s.fold, ONE)
        } else {
            BY_FOLD(s.fold, ALL)
        }
    }
}
