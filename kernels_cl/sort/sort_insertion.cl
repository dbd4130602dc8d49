// A work-item keeps a run's first few in order. Most elements are then only compared with the last.

#include "sort.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void sort_insertion(SORT_ARGUMENTS) {
    FOR_TASKS(task, s.rows * s.runs, s.each) {
        const long row = task / s.runs, run = task % s.runs, count = elements_of(run, s.span, s);
        global Entry *kept = to + task * s.held;
        Entry last = ENDLESS;
        for (long i = 0; i < count; i++) {
            const Entry entry = entry_of(x, row, run * s.span + i, s);
            if (IS_BEFORE(last, entry)) continue;
            long at = MIN(i, s.held - 1);
            for (; at > 0 && IS_BEFORE(entry, kept[at - 1]); at--) kept[at] = kept[at - 1];
            kept[at] = entry;
            if (i >= s.held - 1) last = kept[s.held - 1];
        }
        for (long i = 0; out && i < s.held; i++) out[task * s.held + i] = PLACE(kept[i]);
    }
}
