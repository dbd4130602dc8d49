// Attention for few queries on any GPU. A work-group takes ROWS of them through its share of the
// keys, and leaves parts for merge.cl unless that share is all.
//
// In each round, a work-item scores one key. Then teams share the round's values out, each with a
// running softmax of its own and four columns of the result for each member.

#include "types.h"
#include "attention/attention.h"
#include "attention/fours.h"
#include "attention/parts.h"

// With more in flight, a Radeon runs out of registers.
#ifdef FLOAT64
#define FEW_LOADS _Pragma("unroll 2")
#else
#define FEW_LOADS _Pragma("unroll 4")
#endif

__attribute__((reqd_work_group_size(ITEMS, 1, 1))) kernel void split(
    ATTENTION_ARGUMENTS, global real *partial, const int splits) {
    local real4 scaled[ROWS][MAX_WIDTH / 4];
    local real scores[ROWS][ITEMS], parts[6 * ITEMS];
    const uint tiles = CEIL_DIV(p.queries, ROWS), task = get_group_id(0) / splits;
    const uint batch = task / tiles;
    const int item = get_local_id(0), part = get_group_id(0) % splits;
    const int first = task % tiles * ROWS, last = p.queries - 1;
    const int members = CEIL_DIV(p.out_width, 4), teams = ITEMS / members;
    const int team = item / members, column = item % members * 4, pitch = 4 * members + 2;
    const int share = CEIL_DIV(p.keys, splits), end = MIN(p.keys, (part + 1) * share);
    q += START(q, batch), k += START(k, batch), v += START(v, batch), out += START(out, batch);
    const long masks = START(mask, batch);

    real4 sums[ROWS];
    real tops[ROWS], totals[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) {
        if (4 * item < p.width)
            scaled[r][item] = FOUR(q, MIN(first + r, last), 4 * item, p.width) * p.scale;
        sums[r] = 0, tops[r] = -INFINITY, totals[r] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int start = part * share; start < end; start += ITEMS) {
        const int key = MIN(start + item, end - 1);
        const int held = team < teams ? MIN(ITEMS, end - start) : 0;
        real4 dots[ROWS];
        UNROLL for (int r = 0; r < ROWS; r++) dots[r] = 0;
        FEW_LOADS for (int d = 0; d < p.width; d += 4) {
            const real4 x = FOUR(k, key, d, p.width);
            UNROLL for (int r = 0; r < ROWS; r++) dots[r] += scaled[r][d / 4] * x;
        }
        UNROLL for (int r = 0; r < ROWS; r++) {
            const real score = (dots[r].x + dots[r].y) + (dots[r].z + dots[r].w);
            scores[r][item] = final_score(score, mask, masks, MIN(first + r, last), key, p);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL for (int r = 0; r < ROWS; r++) {
            const real before = tops[r];
            for (int j = team; j < held; j += teams) tops[r] = fmax(tops[r], scores[r][j]);
            const real fading = exp(before - SHIFT_FOR(tops[r]));
            sums[r] *= fading, totals[r] *= fading;
        }
        FEW_LOADS for (int j = team; j < held; j += teams) {
            const real4 x = FOUR(v, start + j, column, p.out_width);
            UNROLL for (int r = 0; r < ROWS; r++) {
                const real weight = exp(scores[r][j] - SHIFT_FOR(tops[r]));
                sums[r] += weight * x, totals[r] += weight;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The other rows move up, since indexing them would push them out of their registers.
    for (int query = first; query < MIN(first + ROWS, p.queries); query++) {
        if (team < teams) {
            if (column == 0) parts[team * pitch] = tops[0], parts[team * pitch + 1] = totals[0];
            vstore4(sums[0], 0, parts + team * pitch + 2 + column);
        }
        UNROLL for (int r = 1; r < ROWS; r++)
            sums[r - 1] = sums[r], tops[r - 1] = tops[r], totals[r - 1] = totals[r];
        barrier(CLK_LOCAL_MEM_FENCE);
        const long at = (((long)batch * p.queries + query) * splits + part) * (p.out_width + 2);
        for (int d = item; d < p.out_width; d += ITEMS) {
            MERGE(parts, teams, pitch, d)
            if (splits == 1) finish(sum, total, v, out + query * p.out.down, d, p);
            else partial[at + 2 + d] = sum;
            if (splits > 1 && d == 0) partial[at] = top, partial[at + 1] = total;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
