// Folds the parts' copies of the result, in their order.

#include "scatter.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void scatter_join(
    SCATTER_ARGUMENTS(element)) {
    const long size = s.rows * s.width;
    FOR_TASKS(at, size, s.each) {
        element sum = own[at];
        for (long part = 1; part < s.parts; part++) sum = folded(s.fold, sum, own[part * size + at]);
        out[at] = sum;
    }
}
