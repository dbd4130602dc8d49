// The indices have been sorted. Each result finds its terms among them by bisection.

#include "scatter.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void scatter_sorted(
    SCATTER_ARGUMENTS(const long)) {
    FOR_TASKS(at, s.rows * s.width, s.each) {
        const long row = at / s.width, column = at % s.width;
        long first = 0;
        for (long high = s.count; first < high;) {
            const long middle = (first + high) / 2;
            if (INDEX(own[middle]) < row) first = middle + 1;
            else high = middle;
        }
        element sum = BASE(row, column);
        for (long i = first; i < s.count && INDEX(own[i]) == row; i++)
            sum = folded(s.fold, sum, TERM(own[i], column));
        out[at] = sum;
    }
}
