// Attention on any GPU: a work-group takes TILE_M queries through blocks of keys, with a running
// softmax.
//
// A vector's lanes are four queries, which a TEAM of work-items shares. Each has some of a block's
// scores, and some of the WIDTH columns of the result, in fours that lie a team apart. Both
// products go through local memory a few terms at a time, so that 32 KiB are enough at any width.
// A wider result is shared out in strips, each of which computes the scores again.

#include "types.h"
#include "attention/attention.h"
#include "attention/blocks.h"
#include "attention/fours.h"

#define SCORES (KEYS / TEAM)
#define SUMS (WIDTH / TEAM)
#define MINE(n) (((n) / 4 * TEAM + member) * 4 + (n) % 4)

// The terms of a step: columns of q and k, and rows of v.
#define DEPTH 16
#define VALUES (2048 / WIDTH)
#define PITCH(side) ((side) / 4 + 1)
#define WEIGHT(n) weights[MINE(n) * PITCH(TILE_M) + team]
#define STAGE (DEPTH * (PITCH(64) + PITCH(KEYS)))

// Four columns of a row become a column of four rows.
INLINE void put_turned(local real4 *tile, const int pitch, int four, real4 x) {
    local real *to = (local real *)(tile + four % 4 * 4 * pitch) + four / 4;
    to[0] = x.x, to[4 * pitch] = x.y, to[8 * pitch] = x.z, to[12 * pitch] = x.w;
}

INLINE void accumulate(real4 *sums, const int count, real4 a, local const real4 *b) {
    UNROLL for (int n = 0; n < count; n += 4) {
        const real4 x = b[n / 4 * TEAM];
        sums[n] += a * x.x, sums[n + 1] += a * x.y, sums[n + 2] += a * x.z, sums[n + 3] += a * x.w;
    }
}

#define EACH_LANE(step) step(0) step(1) step(2) step(3)

// The last queries come first, since a causal mask leaves them the most work.
__attribute__((reqd_work_group_size(ITEMS, 1, 1))) kernel void tiled(
    ATTENTION_ARGUMENTS, global const uchar *flags, const Place blocks) {
    local real4 stage[STAGE], weights[KEYS * PITCH(TILE_M)], shared[ITEMS];
    const int item = get_local_id(0), team = item / TEAM, member = item % TEAM;
    const uint strips = CEIL_DIV(p.out_width, WIDTH), task = get_group_id(0) / strips;
    const uint tiles = CEIL_DIV(p.queries, TILE_M), batch = task / tiles;
    const int first = (tiles - 1 - task % tiles) * TILE_M, last = p.queries - 1;
    const int left = get_group_id(0) % strips * WIDTH;
    q += START(q, batch), k += START(k, batch), v += START(v, batch), out += START(out, batch);
    const long masks = START(mask, batch);
    local real4 *keys = stage + DEPTH * PITCH(TILE_M);

    real4 sums[SUMS], top = -INFINITY, total = 0;
    UNROLL for (int n = 0; n < SUMS; n++) sums[n] = 0;
    const int count = blocks_for(MIN(first + TILE_M - 1, last), flags, PLACE_OF(blocks, batch), p);
    for (int key = 0; key < count * KEYS; key += KEYS) {
        // The same values, which the compiler can't tell. It would keep every address that follows
        // from them in a register.
        const int item = get_local_id(0) + (key > p.keys), team = item / TEAM, member = item % TEAM;
        real4 scores[SCORES];
        UNROLL for (int n = 0; n < SCORES; n++) scores[n] = 0;
        for (int d = 0; d < p.width; d += DEPTH) {
            UNROLL for (int n = 0; n < CEIL_DIV(4 * TILE_M, ITEMS); n++) {
                const int four = item + n * ITEMS, row = MIN(first + four / 4, last);
                put_turned(stage, PITCH(TILE_M), four,
                           FOUR(q, row, d + four % 4 * 4, p.width) * p.scale);
            }
            UNROLL for (int n = 0; n < CEIL_DIV(4 * KEYS, ITEMS); n++) {
                const int four = item + n * ITEMS, row = MIN(key + four / 4, p.keys - 1);
                put_turned(keys, PITCH(KEYS), four, FOUR(k, row, d + four % 4 * 4, p.width));
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            _Pragma("unroll 4") for (int i = 0; i < DEPTH; i++)
                accumulate(scores, SCORES, stage[i * PITCH(TILE_M) + team],
                           keys + i * PITCH(KEYS) + member);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (p.masking != NO_MASK || key + KEYS > KEYS_FOR(first)) {
            // One at a time, where their weights will be. Unrolled, this overflows the registers.
            UNROLL for (int n = 0; n < SCORES; n++) WEIGHT(n) = scores[n];
            NO_UNROLL for (int at = 0; at < 4 * SCORES; at++) {
                local real *score = (local real *)&WEIGHT(at % SCORES) + at / SCORES;
                const int query = MIN(first + 4 * team + at / SCORES, last);
                *score = final_score(*score, mask, masks, query, key + MINE(at % SCORES), p);
            }
            UNROLL for (int n = 0; n < SCORES; n++) scores[n] = WEIGHT(n);
        }

        const real4 before = top;
        UNROLL for (int n = 0; n < SCORES; n++) top = fmax(top, scores[n]);
        shared[item] = top;
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < TEAM; i++) top = fmax(top, shared[team * TEAM + i]);
        const real4 shift = fmax(top, -MAXFLOAT), fading = exp(before - shift);
        total *= fading;
        UNROLL for (int n = 0; n < SUMS; n++) sums[n] *= fading;
        UNROLL for (int n = 0; n < SCORES; n++) {
            const real4 weight = exp(scores[n] - shift);
            WEIGHT(n) = weight, total += weight;
        }

        for (int j = 0; j < MIN(KEYS, p.keys - key); j += VALUES) {
            UNROLL for (int n = 0; n < VALUES * WIDTH / 4 / ITEMS; n++) {
                const int four = item + n * ITEMS, row = key + j + four / (WIDTH / 4);
                stage[four] = FOUR(v, row, left + four % (WIDTH / 4) * 4,
                                   row < p.keys ? p.out_width : 0);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            _Pragma("unroll 4") for (int i = 0; i < VALUES; i++)
                accumulate(sums, SUMS, weights[(j + i) * PITCH(TILE_M) + team],
                           stage + i * (WIDTH / 4) + member);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }

    shared[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    total = 0;
    UNROLL for (int i = 0; i < TEAM; i++) total += shared[team * TEAM + i];
    out += (first + 4 * team) * p.out.down;
    const real4 factor = 1 / (real4)(DIVISOR(total.s0), DIVISOR(total.s1), DIVISOR(total.s2),
                                     DIVISOR(total.s3));
#define FINISH(i)                                                                        \
    if (first + 4 * team + i <= last && column < p.out_width && !IS_DROPPED(total.s##i)) \
        STORE(sums[0].s##i * factor.s##i, out + i * p.out.down + column * p.out.across);
    // The sums move up, since an index would push them out of their registers.
    NO_UNROLL for (int n = 0; n < SUMS; n++) {
        const int column = left + MINE(n);
        EACH_LANE(FINISH)
        UNROLL for (int m = 1; m < SUMS; m++) sums[m - 1] = sums[m];
    }
#define DROP(i)                                                          \
    if (!left && first + 4 * team + i <= last && IS_DROPPED(total.s##i)) \
        store_dropped(v, out + i * p.out.down, member, TEAM, p);
    EACH_LANE(DROP)
}
