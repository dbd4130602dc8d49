// Integers that line up with the lanes of `vec`, as the masks of comparisons do.

#ifdef FLOAT64
#define INTEGER long
#else
#define INTEGER int
#endif

typedef INTEGER integer;

#ifdef WIDTH
typedef JOIN(INTEGER, WIDTH) ivec;
typedef JOIN(JOIN(u, INTEGER), WIDTH) uvec;

typedef union {
    uvec whole;
    ivec with_sign;
    JOIN(u, INTEGER) lane[WIDTH];
} Naturals;

INLINE uvec lane_numbers(void) {
    Naturals numbers;
    UNROLL for (int i = 0; i < WIDTH; i++) numbers.lane[i] = i;
    return numbers.whole;
}
#else
typedef real vec;
typedef integer ivec;
#endif
