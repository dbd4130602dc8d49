// Merges pairs of runs on a GPU. A work-group makes a block of entries. To find which of them come
// from the first run, PROBES work-items narrow down where it starts, and as many where it ends.

#include "sort.h"
#include "block.h"

#define PROBES MIN(16, ITEMS / 2)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void sort_merge_blocks(SORT_ARGUMENTS) {
    DECLARE_BLOCK;
    local uint lows[2], highs[2];
    const uint item = get_local_id(0), side = item / PROBES % 2, group = get_group_id(0);
    const long held = MIN(s.keep, 2 * s.span);
    const uint pairs = CEIL_DIV(s.runs, 2), chunks = CEIL_DIV(held, BLOCK);
    const long pair = group / chunks, run = group / chunks % pairs * 2;
    global const Entry *a = from + (group / chunks / pairs * s.runs + run) * s.held, *b = a + s.held;
    const long a_count = MIN(s.held, elements_of(run, s.span, s));
    const long b_count = MIN(s.held, elements_of(run + 1, s.span, s));
    const long all = MIN(held, a_count + b_count), start = MIN(group % chunks * (long)BLOCK, all);
    const int count = MIN(BLOCK, all - start);
    const long edge = start + side * count;

    if (item < 2 * PROBES && item % PROBES == 0)
        lows[side] = edge - MIN(edge, b_count), highs[side] = MIN(edge, a_count);
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (long widest = s.held; widest > 0; widest /= PROBES + 1) {
        const uint low = lows[side], high = highs[side];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < 2 * PROBES && low < high) {
            const uint at = low + (ulong)(high - low) * (item % PROBES + 1) / (PROBES + 1);
            const Entry x = a[at], y = b[edge - at - 1];
            if (IS_BEFORE(x, y)) atomic_max(lows + side, at + 1);
            else atomic_min(highs + side, at);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    const int firsts = lows[1] - lows[0];
    a += lows[0], b += start - lows[0];

    Entry own[TERMS];
    UNROLL for (int n = 0; n < TERMS; n++) {
        const int at = n * ITEMS + item;
        own[n] = at < count ? *(at < firsts ? a + at : b + (at - firsts)) : ENDLESS;
    }
    UNROLL for (int n = 0; n < TERMS; n++) SLOT(n * ITEMS + item) = own[n];
    barrier(CLK_LOCAL_MEM_FENCE);
    merge_terms(own, block, 0, firsts, BLOCK, item * TERMS);
    put_back(block, own);
    UNROLL for (int n = 0; n < TERMS; n++) {
        const int at = n * ITEMS + item;
        if (at < count) {
            DELIVER(SLOT(at), pair * held + start + at)
        }
    }
}
