// A running softmax in the registers of the tensor cores' sums. Four lanes share two rows.
//
// A kernel first defines how many SCORES a lane holds of a row, for which keys they are HELD_AS, and
// where each RESULT is among its `Results`.

#define HELD(sums, row, n) (sums)[(n) / 2 * 4 + 2 * (row) + (n) % 2]
#define EXP(x) power_of_two((x) * M_LOG2E_F)

// Work-groups start in order. A causal mask leaves the last queries the most work, so they come
// first, within as many batches as can share the cache.
INLINE uint batch_of(int *first, const Attention p) {
    const uint tiles = CEIL_DIV(p.queries, TILE_M), group = get_group_id(0);
    const uint start = group / (16 * tiles) * 16, rest = group - start * tiles;
    const uint together = MIN(16, (uint)p.batches - start);
    *first = (tiles - 1 - rest / together) * TILE_M;
    return start + rest % together;
}

// `blocks_for`, with the lanes of a warp at a flag each.
INLINE int blocks_read(int query, global const uchar *flags, long first, const Attention p) {
    const int all = CEIL_DIV(p.keys, KEYS), seen = CEIL_DIV(KEYS_FOR(query), KEYS);
    if (!flags) return all;
    uint flagged = 0;
    for (int block = seen + get_local_id(0) % 32; block < all; block += 32)
        flagged |= flags[first + block];
    return in_any_lane(flagged) ? all : seen;
}

// This and `hide` are `final_score`, with each test outside the loop. It also scales them.
INLINE void mask_scores(float *scores, global const uchar *mask, long start, int mine, int key,
                        const Attention p) {
    EACH(row, 2) {
        const long at = start + MIN(mine + row, p.queries - 1) * p.mask.down;
#define EACH_SCORE(value)                                                                      \
    EACH(n, SCORES) {                                                                          \
        const int own = MIN(key + HELD_AS(n, (int)get_local_id(0) % 4), p.keys - 1);           \
        const long place = at + own * p.mask.across;                                           \
        const float score = HELD(scores, row, n) * p.scale;                                    \
        HELD(scores, row, n) = (value);                                                        \
    }
        if (p.masking == NO_MASK) EACH_SCORE(score)
        else if (p.masking == BOOLEAN) EACH_SCORE(mask[place] ? score : p.fill)
        else EACH_SCORE(with_added(score, LOAD((global const stored *)mask + place), p))
    }
}

INLINE void hide(float *scores, int mine, int key, const Attention p) {
    const int first = key + HELD_AS(0, (int)get_local_id(0) % 4);
    const int added = p.adds ? p.keys - first : 0;
    EACH(row, 2) {
        const int seen = KEYS_FOR(MIN(mine + row, p.queries - 1)) - first;
        EACH(n, SCORES) {
            const float score = HELD(scores, row, n);
            const float hidden = HELD_AS(n, 0) < added ? score - INFINITY : -INFINITY;
            HELD(scores, row, n) = HELD_AS(n, 0) < seen ? score : hidden;
        }
    }
}

// In 16 bits, a row keeps its top until a score passes it by this much, so that most blocks fade
// nothing. Far from 0, a top would round too coarsely for that way to take it off.
#define SLACK 4
#define FAR 512

// Turns scores, which are yet to be multiplied by a positive scale, into weights.
INLINE void weigh(float *scores, float scale, Results *sums, float *tops, float *totals) {
    float most[2];
    bool is_moved = PLANES == 2;
    EACH(row, 2) {
        float halves[2] = {HELD(scores, row, 0), HELD(scores, row, 1)};
        EACH(n, SCORES) halves[n % 2] = fmax(halves[n % 2], HELD(scores, row, n));
        most[row] = product_of(fmax(halves[0], halves[1]), scale);
        is_moved |= !(most[row] <= tops[row] + SLACK) | !(fabs(tops[row]) < FAR);
    }
    float factor = scale * M_LOG2E_F, bases[2];
    EACH(row, 2) bases[row] = -M_LOG2E_F * tops[row];
    if (PLANES == 2 || in_any_lane(is_moved)) {
        EACH(row, 2) {
            float top = fmax(tops[row], most[row]);
            top = fmax(top, from_lane(top, 1)), top = fmax(top, from_lane(top, 2));
            const float shift = SHIFT_FOR(top), fading = EXP(tops[row] - shift);
            // Not in one rounding, which wouldn't leave 0 of the top itself.
            EACH(n, SCORES) HELD(scores, row, n) = product_of(HELD(scores, row, n), scale) - shift;
            EACH(n, WIDTH / 4) RESULT(sums, row, n) *= fading;
            tops[row] = top, totals[row] *= fading, bases[row] = 0;
        }
        factor = M_LOG2E_F;
    }
    EACH(row, 2) {
        float total = 0;
        EACH(n, SCORES)
            total += HELD(scores, row, n) = power_of_two(HELD(scores, row, n) * factor + bases[row]);
        totals[row] += total;
    }
}

INLINE float row_sum(float x) {
    x += from_lane(x, 1);
    return x + from_lane(x, 2);
}

// From the scores of the keys from `key` on, for the queries from `mine` on.
INLINE void make_weights(float *scores, Results *sums, float *tops, float *totals,
                         global const uchar *mask, long start, int mine, int key,
                         const Attention p) {
    const bool is_plain = p.masking == NO_MASK && p.scale > 0;
    if (!is_plain) mask_scores(scores, mask, start, mine, key, p);
    if (key + 4 * SCORES > KEYS_FOR(mine / 16 * 16)) hide(scores, mine, key, p);
    weigh(scores, is_plain ? p.scale : 1, sums, tops, totals);
}
