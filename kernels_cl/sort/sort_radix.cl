// A CPU's thread sorts a run byte by byte, from the lowest. It passes over a byte that all share.
// `from` has room for two copies of each work-item's run.

#include "sort.h"

#define BYTE(entry, n) (KEY(entry) >> 8 * (n) & 255)

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void sort_radix(SORT_ARGUMENTS) {
    FOR_TASKS(task, s.rows * s.runs, s.each) {
        const long row = task / s.runs, run = task % s.runs, count = elements_of(run, s.span, s);
        global Entry *old = from + get_global_id(0) * 2 * s.span, *next = old + s.span;
        uint starts[sizeof(key)][256];
        for (int n = 0; n < sizeof(key); n++)
            for (int byte = 0; byte < 256; byte++) starts[n][byte] = 0;
        for (long i = 0; i < count; i++) {
            const Entry entry = old[i] = entry_of(x, row, run * s.span + i, s);
            UNROLL for (int n = 0; n < sizeof(key); n++) starts[n][BYTE(entry, n)]++;
        }
        NO_UNROLL for (int n = 0; n < sizeof(key); n++) {
            if (starts[n][BYTE(old[0], n)] == count) continue;
            for (uint byte = 0, sum = 0; byte < 256; byte++) {
                const uint own = starts[n][byte];
                starts[n][byte] = sum, sum += own;
            }
            for (long i = 0; i < count; i++) {
                const Entry entry = old[i];
                next[starts[n][BYTE(entry, n)]++] = entry;
            }
            global Entry *spare = old;
            old = next, next = spare;
        }
        for (long i = 0; i < MIN(count, s.held); i++) {
            DELIVER(old[i], task * s.held + i)
        }
    }
}
