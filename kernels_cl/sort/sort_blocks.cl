// A GPU's work-group sorts a block: one run, or several short ones. A run's `span` is a power of two
// from TERMS up, and what it lacks is filled with entries that come last.

#include "sort.h"
#include "block.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void sort_blocks(SORT_ARGUMENTS) {
    DECLARE_BLOCK;
    const int item = get_local_id(0), span = s.span, shift = 31 - clz(span), mine = item * TERMS;
    const long first = get_group_id(0) * (long)(BLOCK >> shift), tasks = s.rows * s.runs;
    // Short rows are one run each, and of a long one the group has one.
    const long row = first / s.runs, start = first % s.runs * span;
    Entry own[TERMS];
    UNROLL for (int n = 0; n < TERMS; n++) {
        const int at = n * ITEMS + item;
        const long place = start + (at & (span - 1));
        const bool is_there = first + (at >> shift) < tasks && place < s.length;
        own[n] = is_there ? entry_of(x, row + (at >> shift), place, s) : ENDLESS;
    }
    UNROLL for (int n = 0; n < TERMS; n++) SLOT(n * ITEMS + item) = own[n];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int n = 0; n < TERMS; n++) own[n] = block[item * (TERMS + 1) + n];
    UNROLL for (int round = 0; round < TERMS; round++) {
        UNROLL for (int n = round % 2; n + 1 < TERMS; n += 2) {
            const Entry a = own[n], b = own[n + 1];
            own[n] = IS_BEFORE(a, b) ? a : b, own[n + 1] = IS_BEFORE(a, b) ? b : a;
        }
    }
    put_back(block, own);
    NO_UNROLL for (int size = TERMS; size < span; size *= 2) {
        const int a = mine & -2 * size;
        merge_terms(own, block, a, a + size, a + 2 * size, mine - a);
        put_back(block, own);
    }
    UNROLL for (int n = 0; n < TERMS; n++) {
        const int at = n * ITEMS + item, rank = at & (span - 1);
        const long task = first + (at >> shift);
        if (task < tasks && rank < s.held) {
            DELIVER(SLOT(at), task * s.held + rank)
        }
    }
}
