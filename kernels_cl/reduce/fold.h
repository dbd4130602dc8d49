// What every reduction kernel shares: its arguments, and the fold that FOLD names.
//
// The input is [outer][length][inner]. A launch cuts `length` into `parts` and writes a result for
// each, as [outer][part][inner]. With several parts, a second launch reduces those results. The
// order of all arithmetic is fixed. `min` and `argmin` are `max` and `argmax` of negated values.

// In the order of FOLDS in passes.py.
#define SUM 0
#define PROD 1
#define MAX 2
#define ARGMAX 3

typedef struct {
    long offset, outer_stride, length_stride, inner_stride, outer, length, inner, x_size, divisor;
    int parts, part_length, negate, half_result;
} Reduction;

// `values` and `places` take the results, and either may be null. In a second launch, `earlier` has
// the places of the first one's results.
#define REDUCE_ARGUMENTS                                                     \
    global const stored *x, global const long *earlier, global real *values, \
        global long *places, const Reduction r

#define SIGN (FOLD >= MAX && r.negate ? (real)-1 : (real)1)
// What stands in for a missing term.
#define NOTHING (FOLD == SUM ? 0 : FOLD == PROD ? 1 : -INFINITY * SIGN)

#define TERMS_OF(part) ((int)MIN(r.part_length, r.length - (long)(part) * r.part_length))
#define START_OF(outer, part, inner)                                                        \
    (r.offset + (outer) * r.outer_stride + (long)(part) * r.part_length * r.length_stride + \
     (inner) * r.inner_stride)

typedef struct {
    vec value;
#if FOLD == SUM
    // What rounding has lost so far: Kahan's sum is as good for 10⁸ terms as for ten.
    vec lost;
#elif FOLD == ARGMAX
    ivec place;
#endif
} State;

INLINE State state_of(vec value, ivec place) {
    State s;
    s.value = value;
#if FOLD == SUM
    s.lost = 0;
#elif FOLD == ARGMAX
    s.place = place;
#endif
    return s;
}

#define EMPTY state_of((vec)(NOTHING * SIGN), (ivec)(0))

// NaN beats every number, and the earlier place wins a tie. If `ordered`, that is known to be a's.
INLINE State merge(State a, const State b, const bool ordered) {
#if FOLD == SUM
    a.value += b.value;
#elif FOLD == PROD
    a.value *= b.value;
#elif FOLD == MAX
    a.value = (b.value > a.value) | (b.value != b.value) ? b.value : a.value;
#else
    ivec wins = !(b.value <= a.value) & (a.value == a.value);
    if (!ordered)
        wins |= (b.place < a.place) & ((b.value == a.value) | (b.value != b.value));
    a.value = wins ? b.value : a.value;
    a.place = wins ? b.place : a.place;
#endif
    return a;
}

// Takes in BLOCK terms, which lie at `place` and then `step` apart, after all that `s` has seen.
INLINE State absorb(State s, const vec terms[BLOCK], ivec place, int step, real sign) {
    State tree[BLOCK];
    UNROLL for (int i = 0; i < BLOCK; i++) tree[i] = state_of(terms[i] * sign, place + i * step);
    UNROLL for (int count = BLOCK / 2; count > 0; count /= 2)
        UNROLL for (int i = 0; i < BLOCK / 2; i++)
            if (i < count) tree[i] = merge(tree[2 * i], tree[2 * i + 1], true);
#if FOLD == SUM
    const vec term = tree[0].value - s.lost, sum = s.value + term;
    const vec lost = (sum - s.value) - term;
    s.lost = lost - lost == (vec)(0) ? lost : (vec)(0);
    s.value = sum;
    return s;
#else
    return merge(s, tree[0], true);
#endif
}

INLINE vec finished(const State s, const Reduction r) {
    return FOLD == SUM && r.divisor != 1 ? s.value / (real)r.divisor : s.value * SIGN;
}

// `place` counts from the start of the part.
#define STORE_RESULT(value, place, outer_index, part, inner_index)                         \
    do {                                                                                   \
        const long at = ((outer_index) * r.parts + (part)) * r.inner + (inner_index);      \
        if (FOLD == ARGMAX) {                                                              \
            const long term = (long)(part) * r.part_length + (place);                      \
            const long from = ((outer_index) * r.length + term) * r.inner + (inner_index); \
            places[at] = earlier ? earlier[from] : term;                                   \
        }                                                                                  \
        if (r.half_result) vstore_half(value, at, (global half *)values);                  \
        else if (values) values[at] = (value);                                             \
    } while (0)

#if FOLD == ARGMAX
#define PLACE_IN(s) (s).place
#else
#define PLACE_IN(s) (ivec)(0)
#endif

#ifdef WIDTH

// Every lane of the result has all lanes of `s` folded.
INLINE State fold_lanes(State s) {
    UNROLL for (int done = 1; done < WIDTH; done *= 2) {
        const vec v = s.value;
        const ivec place = PLACE_IN(s);
        s = merge(state_of((vec)(v.even, v.even), (ivec)(place.even, place.even)),
                  state_of((vec)(v.odd, v.odd), (ivec)(place.odd, place.odd)), false);
    }
    return s;
}

// The first `count` lanes are the results of neighbours along `inner`.
#define STORE_LANES(s, count, outer_index, part, inner_index)                   \
    do {                                                                        \
        Lanes results;                                                          \
        Naturals found;                                                         \
        results.whole = finished(s, r);                                         \
        found.with_sign = PLACE_IN(s);                                          \
        for (int l = 0; l < WIDTH; l++)                                         \
            if (l < (count))                                                    \
                STORE_RESULT(results.lane[l], found.lane[l], outer_index, part, \
                             (inner_index) + l);                                \
    } while (0)

INLINE ivec lanes_from(int first) {
    Naturals numbers;
    numbers.whole = lane_numbers();
    return numbers.with_sign + first;
}

#endif
