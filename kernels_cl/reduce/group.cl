// A team of work-items for each output, on a GPU. They read fours, and meet in local memory.
//
// Along contiguous rows, the members of a team are neighbours and a four is four terms. Otherwise
// a four is one term of four outputs, and neighbours take neighbouring fours. `team` is a power of
// two, and a work-group holds ITEMS / team teams.

#define WIDTH 4
#define BLOCK 4
#include "types.h"
#include "vector.h"
#include "lanes.h"
#include "fold.h"

// Of a four, the lanes below `count`.
INLINE vec some_of_four(global const stored *from, int count, real nothing) {
    return (vec)(count > 0 ? LOAD(from) : nothing, count > 1 ? LOAD(from + 1) : nothing,
                 count > 2 ? LOAD(from + 2) : nothing, count > 3 ? LOAD(from + 3) : nothing);
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void group(
    REDUCE_ARGUMENTS, const int team, const int along_rows, const int in_fours) {
    local State states[ITEMS];
    const uint item = get_local_id(0), teams = ITEMS / team;
    const uint member = along_rows ? item % team : item / teams;
    const ulong strips = along_rows ? 1 : CEIL_DIV((ulong)r.inner, 4 * teams);
    const ulong layer =
        along_rows ? get_group_id(0) * teams + item / team : get_group_id(0) / strips;
    const long inner = along_rows ? 0 : (get_group_id(0) % strips * teams + item % teams) * 4;
    const long outer = layer / r.parts;
    const int part = layer % r.parts;
    const bool busy = outer < r.outer && inner < r.inner;
    const int count = busy ? TERMS_OF(part) : 0, outputs = MIN(4, r.inner - inner);
    const long start = START_OF(outer, part, inner);
    x += start;

    State s = EMPTY;
    vec terms[BLOCK];
    if (along_rows) {
        // The terms before the first aligned four and after the last go to the first two members.
        const int head = MIN(count, (int)(-start & 3)), tail = head + (count - head) / 4 * 4;
        for (int at = head + 4 * member; at < tail; at += 4 * BLOCK * team) {
            UNROLL for (int i = 0; i < BLOCK; i++)
                terms[i] = at + 4 * i * team < tail ? LOAD_ALIGNED4(x + at + 4 * i * team)
                                                    : (vec)(NOTHING);
            s = absorb(s, terms, lanes_from(at), 4 * team, SIGN);
        }
        if (member < 2) {
            const int at = member * tail;
            const vec edge = some_of_four(x + at, member ? count - tail : head, NOTHING);
            s = merge(s, state_of(edge * SIGN, lanes_from(at)), false);
        }
    } else {
        const long step = team * r.length_stride;
        x += member * r.length_stride;
        for (int at = member; at < count; at += BLOCK * team, x += BLOCK * step) {
            if (in_fours) {
                UNROLL for (int i = 0; i < BLOCK; i++)
                    terms[i] = at + i * team < count ? LOAD_ALIGNED4(x + i * step) : (vec)(NOTHING);
            } else {
                UNROLL for (int i = 0; i < BLOCK; i++)
                    terms[i] =
                        some_of_four(x + i * step, at + i * team < count ? outputs : 0, NOTHING);
            }
            s = absorb(s, terms, (ivec)(at), team, SIGN);
        }
    }

    states[item] = s;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint left = team / 2; left > 0; left /= 2) {
        const uint other = item + left * (along_rows ? 1 : teams);
        if (member < left) states[item] = merge(states[item], states[other], false);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (busy && member == 0) {
        s = states[item];
        if (along_rows) s = fold_lanes(s);
        STORE_LANES(s, outputs, outer, part, inner);
    }
}
