// The arguments of every attention kernel. problem.py packs them.

// Element (row, column) of a batch lies at
// offset + the batch's place + row * down + column * across.
typedef struct {
    long offset, batch[3], down, across;
} Place;

enum { NO_MASK, BOOLEAN, ADDED };
enum { ZERO_NONE, ZERO_MASKED, ZERO_NAN };

typedef struct {
    Place q, k, v, mask, out;
    long batches, middle, inner;
    // Query i sees the keys up to i + reach.
    int queries, keys, width, out_width, reach, masking, zeroed, unused;
    real scale, fill;
} Attention;

#define ATTENTION_ARGUMENTS                                                            \
    global const stored *q, global const stored *k, global const stored *v,            \
        global const uchar *mask, global stored *out, const Attention p

#define START(x, index)                                                                \
    (p.x.offset + (index) / p.inner / p.middle * p.x.batch[0] +                        \
     (index) / p.inner % p.middle * p.x.batch[1] + (index) % p.inner * p.x.batch[2])

// How many keys the queries up to this one see.
#define KEYS_FOR(query) \
    (int)((long)(query) + p.reach < 0 ? 0 : MIN((long)(query) + p.reach + 1, p.keys))

// Whether a row whose exponentials add up to `total` has no weights but zeros.
#define IS_ZEROED(total) \
    (p.keys == 0 || ((total) == 0 && p.zeroed != ZERO_NONE) || \
     ((total) != (total) && p.zeroed == ZERO_NAN))
