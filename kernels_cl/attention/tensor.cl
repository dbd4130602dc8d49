// Attention on tensor cores, with a running softmax over the blocks that tensor_pack.cl made.
//
// A warp keeps the scores and the results of 16 queries in registers. Four lanes share two of
// those rows. Every product is one step of tensor/step.h on the next stage of one feed.

#include "types.h"
#include "tensor/lines.h"
#include "tensor/ptx.h"
#include "tensor/step.h"
#include "tensor/feed.h"
#include "attention/attention.h"
#include "attention/blocks.h"
#include "attention/order.h"
#include "attention/warp.h"

#define OUTS (WIDTH / 64)
#define SCORES 16
#define RESULT(sums, row, n) HELD((sums)[(n) / 16].of[0], row, (n) % 16)
typedef Sums Results;

#include "attention/softmax.h"

// A word of the terms that this lane holds of a row, from term `n` on.
#ifdef FLOAT16
#define WORD(sums, row, n, factor) \
    pair_of(HELD(sums, row, n) * (factor), HELD(sums, row, (n) + 1) * (factor))
#else
#define WORD(sums, row, n, factor) as_uint(HELD(sums, row, n) * (factor))
#endif

// So many steps are issued before one wait.
#define TOGETHER (WGMMA && PLANES == 1 ? OUTS : 1)

// Each step goes to sums `apart` from the last one's, and takes `words` otherwise. Those are by
// [chunk][row].
INLINE void multiply_next(Sums *sums, const int apart, const uint *words, const bool adds,
                          Feed *feed, int *step) {
    Words a[TOGETHER];
    EACH(n, apart ? 1 : TOGETHER) EACH(i, 16) {
        a[n].of[0][0][i] = high_part(words[16 * n + i]);
        if (PLANES == 2) a[n].of[PLANES - 1][0][i] = low_part(words[16 * n + i]);
    }
#if WGMMA && PLANES == 2
    EACH(i, 32) sums->step[0][i] = 0;
#endif
    EACH(n, TOGETHER) acquire(feed, *step + n);
    EACH(n, TOGETHER)
        start_step(sums + n * apart, a + n * !apart, feed->memory, STAGE_OF(*step + n), adds || n);
    EACH(n, TOGETHER) fill(feed, *step + n + LEAD);
    EACH(n, TOGETHER) end_step(sums + n * apart, a + n * !apart, adds || n);
    EACH(n, TOGETHER) release(feed, (*step)++);
}

// Four words of a query, from term `d` on.
INLINE uint4 run_of(global const element *row, int d, const Attention p) {
    if (d < p.width && p.aligned & ALIGNED_q) return *(global const uint4 *)(row + d);
    uint w[4] = {0, 0, 0, 0};
    EACH(i, RUN_TERMS)
        if (d + i < p.width)
            w[i / PER_WORD] |= (uint)row[(d + i) * p.q.across] << i % PER_WORD * 16;
    return (uint4)(w[0], w[1], w[2], w[3]);
}

// Where registers are short, they are loaded again for each block, from the cache.
#define KEEPS_QUERIES (PLANES == 1 && (WGMMA || WIDTH == 64))

INLINE void load_queries(uint *words, global const stored *q, int first, const int step,
                         const Attention p) {
    EACH(row, 2) EACH(run, 2) {
        const long at = MIN(first + row, p.queries - 1) * p.q.down;
        const int d = step * STEP_TERMS + TERM_OF(4 * run, get_local_id(0) % 4);
        const uint4 x = run_of((global const element *)q + at, d, p);
        uint *to = words + 8 * run + row;
        to[0] = x.x, to[2] = x.y, to[4] = x.z, to[6] = x.w;
    }
}

INLINE void store_run(const Sums *sums, const int row, const int n, float factor,
                      global stored *to, int d, const Attention p) {
    if (d < p.out_width && p.aligned & ALIGNED_out) {
        uint w[4];
        EACH(i, 4) w[i] = WORD(sums->of[0], row, n + i * PER_WORD, factor);
        *(global uint4 *)(to + d) = (uint4)(w[0], w[1], w[2], w[3]);
    } else {
        EACH(i, RUN_TERMS) if (d + i < p.out_width)
            STORE(HELD(sums->of[0], row, n + i) * factor, to + (d + i) * p.out.across);
    }
}

#if PLANES == 2
// Split factors give NaN for an infinity, and overflow early. Such a row is taken again plainly.
INLINE void plain_row(ATTENTION_ARGUMENTS, long masks, int query, int lane) {
    float sums[WIDTH / 4], top = -INFINITY, total = 0;
    EACH(n, WIDTH / 4) sums[n] = 0;
    NO_UNROLL for (int key = 0; key < p.keys; key++, k += p.k.down, v += p.v.down) {
        float score = 0;
        NO_UNROLL for (int d = 0; d < p.width; d++)
            score += q[query * p.q.down + d * p.q.across] * p.scale * k[d * p.k.across];
        score = final_score(score, mask, masks, query, key, p);
        const float before = top;
        top = fmax(top, score);
        const float fading = EXP(before - SHIFT_FOR(top)), weight = EXP(score - SHIFT_FOR(top));
        total = total * fading + weight;
        EACH(n, WIDTH / 4) {
            const float value = v[MIN(4 * n + lane, p.out_width - 1) * p.v.across];
            sums[n] = sums[n] * fading + weight * value;
        }
    }
    if (IS_DROPPED(total)) store_dropped(v - p.keys * p.v.down, out, lane, 4, p);
    else EACH(n, WIDTH / 4) if (4 * n + lane < p.out_width)
        out[(4 * n + lane) * p.out.across] = sums[n] / DIVISOR(total);
}
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tensor(
    ATTENTION_ARGUMENTS, global const uchar *flags, const Place blocks, global const uint4 *lines) {
    DECLARE_MEMORY(STAGES * STAGE_CHUNKS)
    int first;
    const uint batch = batch_of(&first, p);
    const int last = p.queries - 1, lane = get_local_id(0) % 4;
    const int mine = first + ROW_OF(get_local_id(0), 0);
    const long start = PLACE_OF(blocks, batch), masks = START(mask, batch);
    const int count = blocks_read(MIN(first + TILE_M - 1, last), flags, start, p);
    Feed feed = open_feed(lines + start * BLOCK_CHUNKS, 64, 2 * STEPS * count, memory, signals);

    uint queries[STEPS][16];
    q += START(q, batch);
    if (KEEPS_QUERIES) EACH(s, STEPS) load_queries(queries[s], q, mine, s, p);

    Sums sums[OUTS], scores;
    clear(&scores);
    EACH(o, OUTS) clear(sums + o);
    float tops[2] = {-INFINITY, -INFINITY}, totals[2] = {0, 0}, zeros[2] = {0, 0};
    NO_UNROLL for (int key = 0, step = 0; step < feed.steps; key += KEYS) {
        UNROLL for (int s = 0; s < STEPS; s += TOGETHER) {
            if (!KEEPS_QUERIES) load_queries(queries[s], q, mine, s, p);
            multiply_next(&scores, 0, queries[s], s > 0, &feed, &step);
        }
        if (PLANES == 2) EACH(row, 2) EACH(n, 16) zeros[row] += 0 * HELD(scores.of[0], row, n);
        make_weights(scores.of[0], sums, tops, totals, mask, masks, mine, key, p);
        EACH(s, KEY_STEPS) {
            uint weights[16];
            EACH(chunk, 8) EACH(row, 2)
                weights[2 * chunk + row] = WORD(scores.of[0], row, (8 * s + chunk) * PER_WORD, 1);
            EACH(o, OUTS / TOGETHER) multiply_next(sums + o, 1, weights, true, &feed, &step);
        }
    }

    k += START(k, batch), v += START(v, batch), out += START(out, batch);
    uint dropped = 0, doubtful = 0;
    EACH(row, 2) {
        if (PLANES == 2) EACH(n, WIDTH / 4) zeros[row] += 0 * RESULT(sums, row, n);
        const float total = row_sum(totals[row]), factor = 1 / DIVISOR(total);
        const bool is_doubtful = PLANES == 2 && row_sum(zeros[row]) != 0;
        if (mine + row > last) continue;
        if (is_doubtful) doubtful |= 1 << row;
        else if (IS_DROPPED(total)) dropped |= 1 << row;
        else EACH(o, OUTS) EACH(run, 16 / RUN_TERMS)
            store_run(sums + o, row, run * RUN_TERMS, factor, out + (mine + row) * p.out.down,
                      64 * o + HELD_AS(run * RUN_TERMS, lane), p);
    }
    NO_UNROLL for (int row = 0; row < 2; row++) {
        global stored *to = out + (mine + row) * p.out.down;
        if (dropped >> row & 1) store_dropped(v, to, lane, 4, p);
#if PLANES == 2
        if (doubtful >> row & 1) plain_row(q, k, v, mask, to, p, masks, mine + row, lane);
#endif
    }
}
