// Exact products of small integers on a CPU, with TERMS of them in each lane of 32 bits.
//
// Two terms have 16 bits each. Four have a byte each, and then the row's must be unsigned, so its
// lowest value is taken off them. Two of their products fit 16 bits if the weights are within ±64.

#if TERMS == 2

// Each lane gets the sum of its terms' products.
INLINE intv products_of(intv x, intv y) {
#if WIDTH == 8 && defined(__AVX2__)
    return __builtin_ia32_pmaddwd256(as_short16(x), as_short16(y));
#elif EXTENDED
    typedef short halves __attribute__((ext_vector_type(2 * WIDTH)));
    typedef int wholes __attribute__((ext_vector_type(2 * WIDTH)));
    const wholes each = CONVERTED(__builtin_astype(x, halves), wholes) *
                        CONVERTED(__builtin_astype(y, halves), wholes);
    return each.even + each.odd;
#else
    return (x << 16 >> 16) * (y << 16 >> 16) + (x >> 16) * (y >> 16);
#endif
}

// Of each four terms, the even ones are a pair and so are the odd ones, as they lie in a word.
OUT_OF_LINE int hold_row(global const float *a, int count, int *held) {
    NO_UNROLL for (long n = 0; n < count; n += 16) {
#if WIDTH == 16
        const int16 x = CONVERTED(LOAD_VEC(a + n), int16);
#else
        const int16 x = (int16)(CONVERTED(LOAD_VEC(a + n), int8), CONVERTED(LOAD_VEC(a + n + 8), int8));
#endif
        ((int8 *)held)[n / 16] = (x.s014589cd & 0xffff) | x.s2367abef << 16;
    }
    return 0;
}

// The top bit of the low half keeps a borrow from the high one.
#define LESS_ZERO(packed, j, zero) \
    (((((packed) >> 8 * (j) & 0xff00ff) | 0x8000) - (zero) * 0x10001) ^ 0x8000)

#else

typedef JOIN(uchar, WIDTH) octets;
#define convert_octets JOIN(convert_uchar, WIDTH)

INLINE intv products_of(intv x, intv y) {
#if WIDTH == 8 && defined(__AVX2__)
    typedef char bytes __attribute__((ext_vector_type(32)));
    const short16 pairs =
        __builtin_ia32_pmaddubsw256(__builtin_astype(x, bytes), __builtin_astype(y, bytes));
    return __builtin_ia32_pmaddwd256(pairs, (short16)(1));
#else
    intv sum = 0;
    UNROLL for (int n = 0; n < 4; n++) sum += (x >> 8 * n & 255) * (y << (24 - 8 * n) >> 24);
    return sum;
#endif
}

// Gives what it has taken off.
OUT_OF_LINE int hold_row(global const float *a, int count, int *held) {
    vec lows = LOAD_VEC(a);
    NO_UNROLL for (long n = WIDTH; n < count; n += WIDTH)
        lows = LOAD_VEC(a + n) < lows ? LOAD_VEC(a + n) : lows;
    float low = a[0];
    UNROLL for (int l = 0; l < WIDTH; l++) low = MIN(low, ((const float *)&lows)[l]);
    NO_UNROLL for (long n = 0; n < count; n += WIDTH)
        *(octets *)(held + n / 4) = CONVERTED(CONVERTED(LOAD_VEC(a + n) - low, intv), octets);
    return low;
}

// With 128 added, no byte of the difference borrows.
#define UNSIGNED JOIN(as_uint, WIDTH)
#define LESS_ZERO(packed, j, zero) \
    JOIN(as_int, WIDTH)((UNSIGNED(packed) + (128 - UNSIGNED(zero)) * 0x1010101) ^ 0x80808080)

#endif
