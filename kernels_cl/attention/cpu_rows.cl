// Attention for few queries on a CPU, as in decoding. Each goes by itself through blocks of keys,
// with a running softmax. Vectors run along the rows of k and v, which are read where they lie.

#include "types.h"
#include "vector.h"
#include "lanes.h"
#include "out_of_line.h"
#include "attention/attention.h"
#include "attention/cpu_weight.h"

#define BLOCK 256
#define RUN 4
// A vector from column `d` of a row. With `whole`, all are contiguous and none is ragged.
#define PIECE(x, row, d, width)                                                     \
    (whole ? LOAD_VEC(x + (row) * p.x.down + (d))                                   \
           : padded(x + (row) * p.x.down + (d) * p.x.across, p.x.across, width - (d)))

INLINE vec padded(global const stored *from, long across, int count) {
    Lanes x = {(vec)(0)};
    NO_UNROLL for (int i = 0; i < MIN(count, WIDTH); i++) x.lane[i] = LOAD(from + i * across);
    return x.whole;
}

// Adds a block's values to `count` vectors of sums from column `d`.
#define ADD_VALUES(count)                                                           \
    for (; d + (count - 1) * WIDTH < p.out_width; d += count * WIDTH) {             \
        vec parts[2][count];                                                        \
        UNROLL for (int i = 0; i < count; i++)                                      \
            parts[0][i] = sums[d / WIDTH + i] * fading, parts[1][i] = 0;            \
        for (int j = 0; j < held; j++) UNROLL for (int i = 0; i < count; i++) {     \
            const vec older = parts[0][i];                                          \
            parts[0][i] = parts[1][i];                                              \
            parts[1][i] = older + each[j] * PIECE(v, key + j, d + i * WIDTH, p.out_width); \
        }                                                                           \
        UNROLL for (int i = 0; i < count; i++) sums[d / WIDTH + i] = parts[0][i] + parts[1][i]; \
    }

INLINE void attend(ATTENTION_ARGUMENTS, long masks, int query, const bool whole) {
    vec scaled[MAX_WIDTH / WIDTH], sums[MAX_WIDTH / WIDTH], scores[BLOCK / WIDTH];
    real *each = (real *)scores, top = -INFINITY, total = 0;
    for (int d = 0; d < p.width; d += WIDTH) scaled[d / WIDTH] = PIECE(q, query, d, p.width) * p.scale;
    for (int d = 0; d < p.out_width; d += WIDTH) sums[d / WIDTH] = 0;

    for (int key = 0; key < p.keys; key += BLOCK) {
        const int held = MIN(BLOCK, p.keys - key), vectors = CEIL_DIV(held, WIDTH);
        for (int n = 0; n < vectors; n++) {
            vec dots[WIDTH];
            UNROLL for (int j = 0; j < WIDTH; j++) dots[j] = 0;
            NO_UNROLL for (int d = 0; d < p.width; d += WIDTH) UNROLL for (int j = 0; j < WIDTH; j++)
                dots[j] += scaled[d / WIDTH] * PIECE(k, key + MIN(n * WIDTH + j, held - 1), d, p.width);
            UNROLL for (int left = WIDTH / 2; left; left /= 2) UNROLL for (int j = 0; j < left; j++)
                dots[j] = (vec)(dots[2 * j].even, dots[2 * j + 1].even) +
                          (vec)(dots[2 * j].odd, dots[2 * j + 1].odd);
            scores[n] = dots[0];
        }
        const int plain = p.masking == NO_MASK ? MIN(KEYS_FOR(query) - key, held) : 0;
        NO_UNROLL for (int j = plain < 0 ? 0 : plain; j < vectors * WIDTH; j++)
            each[j] = final_score(each[j], mask, masks, query, key + j, p);

        const real before = top;
        Lanes tops = {(vec)(top)}, totals = {(vec)(0)};
        for (int n = 0; n < vectors; n++) tops.whole = scores[n] > tops.whole ? scores[n] : tops.whole;
        UNROLL for (int i = 0; i < WIDTH; i++) top = tops.lane[i] > top ? tops.lane[i] : top;
        const vec fading = weight_of((vec)(before - SHIFT_FOR(top)));
        for (int n = 0; n < vectors; n++)
            totals.whole += scores[n] = weight_of(scores[n] - SHIFT_FOR(top));
        total *= fading.x;
        UNROLL for (int i = 0; i < WIDTH; i++) total += totals.lane[i];
        int d = 0;
        ADD_VALUES(RUN)
        ADD_VALUES(1)
    }
    out += query * p.out.down;
    for (int d = 0; d < p.out_width; d += WIDTH)
        scatter(sums[d / WIDTH] / DIVISOR(total), out + d * p.out.across, p.out.across, p.out_width - d);
    if (IS_DROPPED(total)) store_dropped(v, out, 0, 1, p);
}

OUT_OF_LINE void task(ATTENTION_ARGUMENTS, long batch, int query) {
    q += START(q, batch), k += START(k, batch), v += START(v, batch), out += START(out, batch);
    const bool are_rows = p.q.across == 1 && p.k.across == 1 && p.v.across == 1;
    if (are_rows && !((p.width | p.out_width) % WIDTH))
        attend(q, k, v, mask, out, p, START(mask, batch), query, true);
    else
        attend(q, k, v, mask, out, p, START(mask, batch), query, false);
}

// Neighbours stay in one group, since they often share their keys.
kernel void cpu_rows(ATTENTION_ARGUMENTS) {
    const long tasks = p.batches * p.queries, share = CEIL_DIV(tasks, (long)get_num_groups(0));
    for (long n = get_group_id(0) * share; n < MIN(tasks, (long)(get_group_id(0) + 1) * share); n++)
        task(q, k, v, mask, out, p, n / p.queries, n % p.queries);
}
