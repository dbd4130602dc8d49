// Merges pairs of runs on a CPU. A task makes `chunk` entries, and finds where those start by bisection.

#include "sort.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void sort_merge(SORT_ARGUMENTS) {
    const long pairs = CEIL_DIV(s.runs, 2), held = MIN(s.keep, 2 * s.span);
    const long chunks = CEIL_DIV(held, s.chunk);
    FOR_TASKS(task, s.rows * pairs * chunks, s.each) {
        const long pair = task / chunks, run = pair % pairs * 2, start = task % chunks * s.chunk;
        global const Entry *a = from + (pair / pairs * s.runs + run) * s.held, *b = a + s.held;
        const long a_count = MIN(s.held, elements_of(run, s.span, s));
        const long b_count = MIN(s.held, elements_of(run + 1, s.span, s));
        const long end = MIN(start + s.chunk, MIN(held, a_count + b_count));
        if (start >= end) continue;
        long i = start - MIN(start, b_count);
        for (long high = MIN(start, a_count); i < high;) {
            const long middle = (i + high) / 2;
            if (IS_BEFORE(a[middle], b[start - middle - 1])) i = middle + 1;
            else high = middle;
        }
        for (long at = start; at < end; at++) {
            const long j = at - i;
            const bool is_first = j >= b_count || (i < a_count && IS_BEFORE(a[i], b[j]));
            const Entry entry = *(is_first ? a + i : b + j);
            i += is_first;
            DELIVER(entry, pair * held + at)
        }
    }
}
