// A GPU's work-group sorts BLOCK entries in local memory: one run, or several short ones. A run's
// `span` is a power of two, and what it lacks is filled with entries that come last.

#include "sort.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void sort_bitonic(SORT_ARGUMENTS) {
    local Entry block[BLOCK];
    const int item = get_local_id(0), span = s.span;
    const long first = get_group_id(0) * (long)(BLOCK / span), tasks = s.rows * s.runs;
    for (int at = item; at < BLOCK; at += ITEMS) {
        const long task = first + at / span, place = task % s.runs * span + at % span;
        const bool is_there = task < tasks && place < s.length;
        block[at] = is_there ? entry_of(x, task / s.runs, place, s) : ENTRY(~(key)0, ~(key)0);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int size = 2; size <= span; size *= 2) {
        for (int apart = size / 2; apart > 0; apart /= 2) {
            for (int pair = item; pair < BLOCK / 2; pair += ITEMS) {
                // The first step of a size pairs mirror images, so that every sequence rises.
                const int low = 2 * pair - (pair & (apart - 1));
                const int high = low ^ (2 * apart == size ? size - 1 : apart);
                const Entry a = block[low], b = block[high];
                if (IS_BEFORE(b, a)) block[low] = b, block[high] = a;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }
    for (int at = item; at < BLOCK; at += ITEMS) {
        const long task = first + at / span;
        if (task < tasks && at % span < s.held) {
            DELIVER(block[at], task * s.held + at % span)
        }
    }
}
