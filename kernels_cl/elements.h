// What scans, sorts and scatters share. Their elements are floats, doubles or, with INTEGERS, longs.

#include "types.h"

// In the order of FOLDS in elements.py. LAST keeps the later of two.
enum { SUM, PROD, LEAST, MOST, LAST };

#if INTEGERS
typedef long element;
#define WRAPPED(a, operator, b) (long)((ulong)(a) operator (ulong)(b))
#define LOWEST LONG_MIN
#define HIGHEST LONG_MAX
#else
typedef real element;
#define WRAPPED(a, operator, b) ((a) operator (b))
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#endif

INLINE element folded(const int fold, element a, element b) {
    if (fold == SUM) return WRAPPED(a, +, b);
    if (fold == PROD) return WRAPPED(a, *, b);
    if (fold == LEAST) return b < a || b != b ? b : a;
    if (fold == MOST) return b > a || b != b ? b : a;
    return b;
}

// What changes nothing, not even the sign of a zero.
INLINE element neutral(const int fold) {
    return fold == SUM ? -(element)0 : fold == PROD ? 1 : fold == LEAST ? HIGHEST : LOWEST;
}

// A sum gets a copy of the code, in whose loops nothing asks for the fold.
#define BY_FOLD(fold, code) \
    if ((fold) == SUM) {    \
        code(SUM);          \
    } else {                \
        code(fold);         \
    }

// A work-item takes `each` neighbouring tasks.
#define FOR_TASKS(task, count, each)                               \
    NO_UNROLL for (long task = get_global_id(0) * (long)(each);    \
                   task < MIN(count, (get_global_id(0) + 1) * (long)(each)); task++)
