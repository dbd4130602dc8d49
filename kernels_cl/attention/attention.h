// The arguments of every attention kernel, and what they mean. problem.py packs them.

// Element (row, column) of a batch lies at
// offset + the batch's place + row * down + column * across.
typedef struct {
    long offset, batch[3], down, across;
} Place;

enum { NO_MASK, BOOLEAN, ADDED };
enum { ZERO_NONE, ZERO_MASKED, ZERO_NAN };
// The operands whose rows are whole runs of 16 bytes or four elements, each at a multiple of that.
enum { ALIGNED_q = 1, ALIGNED_k = 2, ALIGNED_v = 4, ALIGNED_out = 8 };

typedef struct {
    Place q, k, v, mask, out;
    long batches, middle, inner;
    // Query i sees the keys up to i + reach.
    int queries, keys, width, out_width, reach, masking, zeroed, adds, rounds, aligned;
    real scale, fill;
} Attention;

#define ATTENTION_ARGUMENTS                                                            \
    global const stored *q, global const stored *k, global const stored *v,            \
        global const uchar *mask, global stored *out, const Attention p

// A batch's number fits 32 bits on a GPU, where a long division is slow.
#define PLACE_OF(place, index)                                                         \
    (place.offset + (index) / (uint)p.inner / (uint)p.middle * place.batch[0] +        \
     (index) / (uint)p.inner % (uint)p.middle * place.batch[1] +                       \
     (index) % (uint)p.inner * place.batch[2])
#define START(x, index) PLACE_OF(p.x, index)

// How many keys the queries up to this one see.
#define KEYS_FOR(query) \
    (int)((long)(query) + p.reach < 0 ? 0 : MIN((long)(query) + p.reach + 1, p.keys))

// A running softmax takes this off its scores. A NaN is no top, but its weight is NaN.
#define SHIFT_FOR(top) ((top) == -INFINITY ? 0 : (top))

INLINE real with_added(real score, real added, const Attention p) {
#ifdef FLOAT16
    ushort bits;
    STORE(score + added, (stored *)&bits);
    if (p.rounds) return LOAD((const stored *)&bits);
#endif
    return score + added;
}

// `at` is the score's place in the mask.
INLINE real masked(real score, global const uchar *mask, long at, const Attention p) {
    if (p.masking == BOOLEAN) return mask[at] ? score : p.fill;
    return with_added(score, LOAD((global const stored *)mask + at), p);
}

// With both masks. The key may be past the last, and the query may not.
INLINE real final_score(real score, global const uchar *mask, long start, int query, int key,
                        const Attention p) {
    if (key >= p.keys) return -INFINITY;
    if (p.masking != NO_MASK)
        score = masked(score, mask, start + query * p.mask.down + key * p.mask.across, p);
    return key - query <= p.reach ? score : p.adds ? score - INFINITY : -INFINITY;
}

// For the sums of a row whose weights add up to `total`. Weights that are all 0 may stay so.
#define DIVISOR(total) ((total) == 0 && (p.keys == 0 || p.zeroed != ZERO_NONE) ? 1 : (total))

// The weights of such a row are NaN, and are to be 0 instead.
#define IS_DROPPED(total) ((total) != (total) && p.zeroed == ZERO_NAN)

// Every `step`th of its results from the `first`.
INLINE void store_dropped(global const stored *v, global stored *row, int first, int step,
                          const Attention p) {
    NO_UNROLL for (int d = first; d < p.out_width; d += step) {
        real sum = 0;
        NO_UNROLL for (int j = 0; j < p.keys; j++)
            sum += 0 * LOAD(v + j * p.v.down + d * p.v.across);
        STORE(sum, row + d * p.out.across);
    }
}
