// One fold of one type. It follows access.h, and `G` gives a name the ending of both.
// `MERGED(a, b)` folds two vectors, and `NOTHING` stands in for a missing term. A fold that finds a
// place has `BEATS(b, a)` instead. The order of all arithmetic is fixed.

typedef struct {
    V value;
#ifdef BEATS
    intv place;
#endif
} G(State);

INLINE G(State) G(state)(V value, intv place) {
    G(State) s;
    s.value = value;
#ifdef BEATS
    s.place = place;
#endif
    return s;
}

INLINE G(State) G(empty)(void) { return G(state)((V)(NOTHING), (intv)(INT_MAX)); }

// NaN beats every number, and the earlier place wins a tie.
INLINE G(State) G(merge)(G(State) a, const G(State) b) {
#ifdef BEATS
    const intv a_nan = MASK(a.value != a.value), b_nan = MASK(b.value != b.value);
    const intv tie = MASK(a.value == b.value) | (a_nan & b_nan);
    const intv wins =
        MASK(BEATS(b.value, a.value)) | (b_nan & ~a_nan) | (tie & (b.place < a.place));
    return G(state)(F(where)(wins, b.value, a.value), wins ? b.place : a.place);
#else
    a.value = MERGED(a.value, b.value);
    return a;
#endif
}

INLINE G(State) G(absorb)(const G(State) s, V term, intv place, intv live) {
    const V value = F(where)(live, term, (V)(NOTHING));
    return G(merge)(s, G(state)(value, live ? place : (intv)(INT_MAX)));
}

// Kahan's sum keeps in `lost` what rounding has taken so far.
INLINE G(State) G(close)(G(State) s, const G(State) block, V *lost) {
#if COMPENSATED
    const V term = block.value - *lost, sum = s.value + term, error = (sum - s.value) - term;
    *lost = error - error == (V)(0) ? error : (V)(0);
    s.value = sum;
    return s;
#else
    return G(merge)(s, block);
#endif
}

#ifdef BEATS
#define HALF_OF(s, which) \
    G(state)((V)(s.value.which, s.value.which), (intv)(s.place.which, s.place.which))
#else
#define HALF_OF(s, which) G(state)((V)(s.value.which, s.value.which), (intv)(0))
#endif

// Gives every member of the team, in every lane along the row, the fold of them all.
INLINE G(State) G(meet)(G(State) s, const Team team, local G(State) * shared) {
#if ITEMS > 1
    const uint item = get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    shared[item] = s;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint left = team.size / 2; left > 0; left /= 2) {
        if (team.member < left)
            shared[item] = G(merge)(shared[item], shared[item + left * team.apart]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    s = shared[item - team.member * team.apart];
#endif
    if (team.along)
        UNROLL for (int done = 1; done < WIDTH; done *= 2)
            s = G(merge)(HALF_OF(s, even), HALF_OF(s, odd));
    return s;
}

#undef HALF_OF
