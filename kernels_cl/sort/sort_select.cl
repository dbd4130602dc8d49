// A GPU's work-group finds the first few of a run, ITEMS at most, without sorting the rest. The run
// is of `x`, or of the entries that an earlier launch found. Those lie as [row][rank][run].
//
// Each work-item finds the first of its share. The `held`th of those bounds the wanted entries, and
// few others are within it. They are gathered and ranked, and where they overflow, give a new bound.

#include "sort.h"

#define ROOM 1024
#define IN_FLIGHT 8

// A work-item's next entries. Past the run's end, they come last.
INLINE void read_next(Entry *next, global const element *x, global const Entry *from, long row,
                      long at, long end, const Sorting s) {
    if (from) {
        UNROLL for (int n = 0; n < IN_FLIGHT; n++)
            next[n] = from[row * s.length + MIN(at + n * ITEMS, end - 1)];
    } else {
        UNROLL for (int n = 0; n < IN_FLIGHT; n++)
            next[n] = entry_of(x, row, MIN(at + n * ITEMS, end - 1), s);
    }
    UNROLL for (int n = 1; n < IN_FLIGHT; n++) next[n] = at + n * ITEMS < end ? next[n] : ENDLESS;
}

INLINE int rank_of(Entry entry, local const Entry *found, int count) {
    int rank = 0;
    _Pragma("unroll 4") for (int n = 0; n < count; n++) {
        const Entry other = found[n];
        rank += IS_BEFORE(other, entry);
    }
    return rank;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void sort_select(SORT_ARGUMENTS) {
    local Entry found[ROOM], bound;
    local uint count;
    const uint item = get_local_id(0), group = get_group_id(0);
    const long row = group / (uint)s.runs, run = group % (uint)s.runs, start = run * s.span;
    const long end = start + elements_of(run, s.span, s);

    Entry first = ENDLESS, next[IN_FLIGHT];
    NO_UNROLL for (long at = start + item; at < end; at += IN_FLIGHT * ITEMS) {
        read_next(next, x, from, row, at, end, s);
        UNROLL for (int n = 0; n < IN_FLIGHT; n++)
            first = IS_BEFORE(next[n], first) ? next[n] : first;
    }
    found[item] = first;
    if (item == 0) bound = ENDLESS;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (IS_BEFORE(first, ENDLESS) && rank_of(first, found, ITEMS) == s.held - 1) bound = first;

    uint gathered;
    do {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item == 0) count = 0;
        const Entry most = bound;
        barrier(CLK_LOCAL_MEM_FENCE);
        const long own_end = IS_BEFORE(most, first) ? start : end;
        NO_UNROLL for (long at = start + item; at < own_end; at += IN_FLIGHT * ITEMS) {
            read_next(next, x, from, row, at, end, s);
            UNROLL for (int n = 0; n < IN_FLIGHT; n++) {
                const bool is_within = IS_BEFORE(next[n], ENDLESS) && !IS_BEFORE(most, next[n]);
                const uint place = is_within ? atomic_inc(&count) : ROOM;
                if (place < ROOM) found[place] = next[n];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        gathered = count;
        NO_UNROLL for (uint at = item; at < MIN(gathered, ROOM) || at < s.held; at += ITEMS) {
            const Entry entry = at < gathered ? found[at] : ENDLESS;
            const int rank = at < gathered ? rank_of(entry, found, MIN(gathered, ROOM)) : at;
            if (gathered > ROOM && rank == s.held - 1) bound = entry;
            if (gathered <= ROOM && rank < s.held) {
                DELIVER(entry, (row * s.held + rank) * s.runs + run)
            }
        }
    } while (gathered > ROOM);
}
