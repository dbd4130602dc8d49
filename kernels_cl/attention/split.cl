// Attention for few queries on any GPU. A work-group takes ROWS of them through its share of the
// keys, and leaves parts for merge.cl unless that share is all.
//
// Waiting for memory sets the pace, so each round's loads are started together, and a round ahead.
// A team takes DEPTH keys of a round, with a running softmax of its own, and each of its members
// takes four columns of them.

#include "types.h"
#include "attention/attention.h"
#include "attention/parts.h"

#define EACH(index, count) UNROLL for (int index = 0; index < (count); index++)
#define MOST_TEAMS (ITEMS / FEWEST_MEMBERS)

// Four elements as they are stored, which may take half the registers.
#ifdef FLOAT16
typedef ushort Element;
typedef uint2 Four;
#define WIDE from_halves
#define JOINED(x) (uint2)(x[0] | (uint)x[1] << 16, x[2] | (uint)x[3] << 16)
#else
typedef real Element;
typedef real4 Four;
#define WIDE
#define JOINED(x) (real4)(x[0], x[1], x[2], x[3])
#endif

// From column d on of `count` rows that lie `apart`, with zeros past the width. A row past the last
// repeats that, and so does a d.
INLINE void load(Four *to, const int count, global const stored *x, const Place place, int row,
                 int apart, int last, int d, int width, bool aligned) {
    d = MIN(d, (width - 1) & ~3);
    if (aligned) {
        EACH(n, count) to[n] = *(global const Four *)(x + MIN(row + n * apart, last) * place.down + d);
    } else EACH(n, count) {
        global const Element *from = (global const Element *)x + MIN(row + n * apart, last) * place.down;
        Element four[4];
        EACH(i, 4) four[i] = d + i < width ? from[(d + i) * place.across] : 0;
        to[n] = JOINED(four);
    }
}

#define LOAD_ROUND(to, x, start, width) \
    load(to, DEPTH, x, p.x, (start) + team, teams, end - 1, column, width, p.aligned & ALIGNED_##x)

__attribute__((reqd_work_group_size(ITEMS, 1, 1))) kernel void split(
    ATTENTION_ARGUMENTS, global real *partial, const int splits) {
    // First the members' shares of the scores, and in the end the teams' parts.
    local real parts[(ROWS * DEPTH > 4 ? ROWS * DEPTH : 4) * (ITEMS + MOST_TEAMS) + 2 * MOST_TEAMS];
    local real scores[ROWS * DEPTH * MOST_TEAMS];
    const uint tiles = CEIL_DIV(p.queries, ROWS), task = get_group_id(0) / splits;
    const uint batch = task / tiles;
    const int item = get_local_id(0), part = get_group_id(0) % splits;
    const int first = task % tiles * ROWS, last = p.queries - 1;
    const int members = CEIL_DIV(max(max(p.width, p.out_width), 4 * FEWEST_MEMBERS), 4);
    const int teams = ITEMS / members, team = item / members, column = item % members * 4;
    const int pitch = 4 * members + 2, round = DEPTH * teams;
    const int share = CEIL_DIV(p.keys, splits), end = MIN(p.keys, (part + 1) * share);
    q += START(q, batch), k += START(k, batch), v += START(v, batch), out += START(out, batch);
    const long masks = START(mask, batch);

    Four queries[ROWS], keys[DEPTH], values[DEPTH];
    real4 sums[ROWS];
    real tops[ROWS], totals[ROWS];
    EACH(r, ROWS) sums[r] = 0, tops[r] = -INFINITY, totals[r] = 0;
    load(queries, ROWS, q, p.q, first, 1, last, column, p.width, p.aligned & ALIGNED_q);

    NO_UNROLL for (int start = part * share - round; start < end; start += round) {
        const bool has_begun = start >= part * share, goes_on = start + round < end;
        if (has_begun && team < teams) EACH(r, ROWS) EACH(n, DEPTH) {
            const real4 x = WIDE(queries[r]) * p.scale * WIDE(keys[n]);
            parts[((r * DEPTH + n) * teams + team) * (members | 1) + column / 4] =
                (x.x + x.y) + (x.z + x.w);
        }
        if (goes_on) LOAD_ROUND(keys, k, start + round, p.width);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (has_begun) for (int at = item; at < ROWS * round; at += ITEMS) {
            const int r = ROWS > 1 ? at / round : 0, key = start + at - r * round;
            real score = 0;
            _Pragma("unroll 8") for (int n = 0; 4 * n < p.width; n++)
                score += parts[at * (members | 1) + n];
            scores[at] = final_score(score, mask, masks, MIN(first + r, last), key < end ? key : p.keys, p);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        if (has_begun && team < teams) EACH(r, ROWS) {
            const real before = tops[r];
            real own[DEPTH];
            EACH(n, DEPTH) tops[r] = fmax(tops[r], own[n] = scores[r * round + n * teams + team]);
            const real shift = SHIFT_FOR(tops[r]), fading = exp(before - shift);
            sums[r] *= fading, totals[r] *= fading;
            EACH(n, DEPTH) {
                const real weight = exp(own[n] - shift);
                if (start + n * teams + team < end) sums[r] += weight * WIDE(values[n]);
                totals[r] += weight;
            }
        }
        if (goes_on) LOAD_ROUND(values, v, start + round, p.out_width);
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
