// Attention on any GPU, with a work-group for each query and a running softmax.
//
// In each round, an item scores one key. Then it adds that round's values to its share of the
// result's columns, which lie ITEMS apart.

#include "types.h"
#include "attention/attention.h"

#define SHARE CEIL_DIV(MAX_WIDTH, ITEMS)

__attribute__((reqd_work_group_size(ITEMS, 1, 1))) kernel void queries(ATTENTION_ARGUMENTS) {
    local real scaled[MAX_WIDTH], scores[ITEMS], weights[ITEMS];
    const int item = get_local_id(0), query = get_group_id(0) % p.queries;
    const long batch = get_group_id(0) / p.queries;
    q += START(q, batch) + query * p.q.down, out += START(out, batch) + query * p.out.down;
    k += START(k, batch), v += START(v, batch);
    const long masks = START(mask, batch) + query * p.mask.down;
    for (int d = item; d < p.width; d += ITEMS) scaled[d] = LOAD(q + d * p.q.across) * p.scale;
    barrier(CLK_LOCAL_MEM_FENCE);

    real sums[SHARE], top = -INFINITY, total = 0;
    UNROLL for (int i = 0; i < SHARE; i++) sums[i] = 0;
    const int all_keys = KEYS_FOR(query);
    for (int first = 0; first < all_keys; first += ITEMS) {
        const int seen = MIN(ITEMS, all_keys - first), key = first + MIN(item, seen - 1);
        real score = 0;
        for (int d = 0; d < p.width; d++)
            score += scaled[d] * LOAD(k + key * p.k.down + d * p.k.across);
        const long at = masks + key * p.mask.across;
        if (p.masking == BOOLEAN && !mask[at]) score = p.fill;
        if (p.masking == ADDED) score += LOAD((global const stored *)mask + at);
        scores[item] = score;
        barrier(CLK_LOCAL_MEM_FENCE);

        const real before = top;
        for (int j = 0; j < seen; j++) top = scores[j] > top ? scores[j] : top;
        const real shift = top == -INFINITY ? 0 : top, fading = exp(before - shift);
        weights[item] = exp(score - shift);
        barrier(CLK_LOCAL_MEM_FENCE);

        real added = 0;
        for (int j = 0; j < seen; j++) added += weights[j];
        total = total * fading + added;
        UNROLL for (int i = 0; i < SHARE; i++) {
            const int d = item + i * ITEMS;
            real sum = 0;
            for (int j = 0; j < (d < p.out_width ? seen : 0); j++)
                sum += weights[j] * LOAD(v + (first + j) * p.v.down + d * p.v.across);
            sums[i] = sums[i] * fading + sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    UNROLL for (int i = 0; i < SHARE; i++) {
        const int d = item + i * ITEMS;
        if (d < p.out_width)
            STORE(IS_ZEROED(total) ? (real)0 : sums[i] / total, out + d * p.out.across);
    }
}
