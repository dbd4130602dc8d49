// A row is cut into runs of `span` elements. A first launch sorts each, and others merge them in
// pairs. A run keeps its first `keep` entries at most, and has room for `held`. The launch that
// leaves one run for each row is given `out`, and writes the places there.

#include "elements.h"

typedef struct {
    long offset, x_row, x_along, rows, length, keep, descending, span, runs, held, chunk, each;
} Sorting;

// An entry is an element as a key that compares without a sign, and its place. No two are equal.
#if INTEGERS || defined(FLOAT64)
typedef ulong key;
typedef ulong2 Entry;
#define ENTRY(key, place) (Entry)(key, place)
#define KEY(entry) (entry).x
#define PLACE(entry) (entry).y
#define IS_BEFORE(a, b) ((a).x < (b).x || ((a).x == (b).x && (a).y < (b).y))
#define BITS_OF as_ulong
#else
typedef uint key;
typedef ulong Entry;
#define ENTRY(key, place) ((ulong)(key) << 32 | (uint)(place))
#define KEY(entry) (uint)((entry) >> 32)
#define PLACE(entry) (uint)(entry)
#define IS_BEFORE(a, b) ((a) < (b))
#define BITS_OF as_uint
#endif

#define SORT_ARGUMENTS \
    global const element *x, global Entry *from, global Entry *to, global long *out, const Sorting s
#define ENDLESS ENTRY(~(key)0, ~(key)0)
#define SIGN ((key)1 << (8 * sizeof(key) - 1))

// It goes by the bits, since a device may take tiny floats for zeros.
INLINE Entry entry_of(global const element *x, long row, long place, const Sorting s) {
    const key bits = BITS_OF(x[s.offset + row * s.x_row + place * s.x_along]);
#if INTEGERS
    const key rising = bits ^ SIGN;
#else
    const key size = bits & ~SIGN, endless = BITS_OF((element)INFINITY);
    const key rising = size > endless ? ~(key)0 : bits & SIGN ? SIGN - size : SIGN + size;
#endif
    return ENTRY(s.descending ? ~rising : rising, (key)place);
}

INLINE long elements_of(long run, long span, const Sorting s) {
    return run * span < s.length ? MIN(span, s.length - run * span) : 0;
}

#define DELIVER(entry, at)           \
    if (out) out[at] = PLACE(entry); \
    else to[at] = entry;
