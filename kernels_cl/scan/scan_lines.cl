// A work-item goes through a part of COLUMNS neighbouring lines, from its start to its end.

#include "scan.h"

INLINE void run(const int fold, const int columns, SCAN_ARGUMENTS, long part, long count) {
    element sums[COLUMNS];
    for (int c = 0; c < columns; c++) sums[c] = neutral(fold);
    for (long before = 0; out && before < part; before++)
        for (int c = 0; c < columns; c++)
            sums[c] = folded(fold, sums[c], totals[before * s.inner + c]);
    for (long i = 0; i < count; i++) {
        for (int c = 0; c < columns; c++) {
            sums[c] = folded(fold, sums[c], x[i * s.x_along + c * s.x_inner]);
            if (out) out[i * s.inner + c] = sums[c];
        }
    }
    for (int c = 0; !out && c < columns; c++) totals[part * s.inner + c] = sums[c];
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void scan_lines(SCAN_ARGUMENTS) {
    const long blocks = CEIL_DIV(s.inner, COLUMNS);
    FOR_TASKS(task, s.outer * s.parts * blocks, s.each) {
        const long column = task % blocks * COLUMNS, part = task / blocks % s.parts;
        const long outer = task / blocks / s.parts, start = part * s.part_length;
        const long count = MIN(s.part_length, s.length - start);
        const int columns = MIN(COLUMNS, s.inner - column);
        global const element *from =
            x + s.offset + outer * s.x_outer + start * s.x_along + column * s.x_inner;
        global element *own = totals + outer * s.parts * s.inner + column;
        global element *to = out ? out + (outer * s.length + start) * s.inner + column : 0;
#define ONE(fold) run(fold, 1, from, own, to, s, part, count)
#define SEVERAL(fold) run(fold, columns, from, own, to, s, part, count)
        if (COLUMNS == 1 || columns == 1) {
            BY_FOLD(s.fold, ONE)
        } else {
            BY_FOLD(s.fold, SEVERAL)
        }
    }
}
