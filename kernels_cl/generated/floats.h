// The functions of floats that are more than an operator or a built-in. It follows access.h.

#define POLYNOMIALS (SINGLE && ITEMS == 1)
#include "special.h"
#undef POLYNOMIALS

INLINE V F(absolute)(V x) {
    return JOIN(as_, V)(JOIN(as_, VECTOR(SIGNED))(x) & ~JOIN(as_, VECTOR(SIGNED))((V)(-0.0f)));
}

INLINE intv F(signbit)(V x) { return MASK(JOIN(as_, VECTOR(SIGNED))(x) < (VECTOR(SIGNED))(0)); }

INLINE V F(sign)(V x) { return x > (V)(0) ? (V)(1) : x < (V)(0) ? (V)(-1) : F(absolute)(x); }

#if !SINGLE
// A float32 that then rounds to float16 as `x` would: its last bit says that bits were dropped.
INLINE VECTOR(float) rounded_to_odd(V x) {
    const VECTOR(float) near = CONVERT(x, float);
    const V back = CONVERT(near, double);
    const intv cut = JOIN(as_, VECTOR(int))(near) + MASK(F(absolute)(back) > F(absolute)(x));
    return JOIN(as_, VECTOR(float))(cut | (MASK(back != x) & 1));
}
#endif

// On eight doubles, PoCL's pow is wrong and its fmod may never return.
#if !SINGLE && WIDTH == 8
INLINE V F(power)(V a, V b) { return (V)(pow(a.lo, b.lo), pow(a.hi, b.hi)); }
INLINE V F(fmod)(V a, V b) { return (V)(fmod(a.lo, b.lo), fmod(a.hi, b.hi)); }
#elif SINGLE && ITEMS == 1 && WIDTH > 2 && defined(cl_khr_fp64)
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
// A CPU's pow takes several times as long as this.
#define HALVED(type) JOIN(type, JOIN(HALF_OF_, WIDTH))
#define HALF_OF_4 2
#define HALF_OF_8 4
#define HALF_OF_16 8
INLINE HALVED(float) F(raised)(HALVED(float) a, HALVED(float) b) {
    const HALVED(double) power = HALVED(convert_double)(b) * log(HALVED(convert_double)(a));
    return HALVED(convert_float)(exp(power));
}
INLINE V F(power)(V a, V b) {
    const intv plain = (a > (V)(0)) & (a < (V)(INFINITY)) & (F(absolute)(b) < (V)(INFINITY));
    const V result = (V)(F(raised)(a.lo, b.lo), F(raised)(a.hi, b.hi));
    return all(plain) ? result : plain ? result : pow(a, b);
}
INLINE V F(fmod)(V a, V b) { return fmod(a, b); }
#else
INLINE V F(power)(V a, V b) { return pow(a, b); }
INLINE V F(fmod)(V a, V b) { return fmod(a, b); }
#endif

// It has the sign of the divisor, as in Python.
INLINE V F(remainder)(V a, V b) {
    const V rest = F(fmod)(a, b);
    return rest == (V)(0) ? copysign((V)(0), b) : (b < (V)(0)) != (rest < (V)(0)) ? rest + b : rest;
}

// From the exact remainder, since a / b may round up to a whole number.
INLINE V F(floor_divide)(V a, V b) {
    const V rest = F(fmod)(a, b);
    V whole = (a - rest) / b;
    whole = (rest != (V)(0)) & ((b < (V)(0)) != (rest < (V)(0))) ? whole - (V)(1) : whole;
    const V low = floor(whole), nearest = whole - low > (V)(0.5f) ? low + (V)(1) : low;
    return b == (V)(0) ? a / b : whole == (V)(0) ? copysign((V)(0), a / b) : nearest;
}

// In a vector that holds a huge angle, PoCL gets the small ones wrong. So they go apart.
#define PERIODIC(name, builtin)                                     \
    INLINE V name(V x) {                                            \
        const VECTOR(SIGNED) small = F(absolute)(x) < (V)(0x1p20f); \
        const V result = builtin(small ? x : (V)(0));               \
        return all(small) ? result : small ? result : builtin(x);   \
    }
PERIODIC(F(sin), sin)
PERIODIC(F(cos), cos)
PERIODIC(F(tan), tan)
#undef PERIODIC

INLINE V F(logaddexp)(V a, V b) {
    const V gap = a == b ? (V)(0) : F(absolute)(a - b);
    return (a > b ? a : b) + log1p(F(exp)(-gap));
}

INLINE V F(expit)(V x) { return (V)(1) / ((V)(1) + F(exp)(-x)); }

INLINE V F(gelu)(V x) { return x * (V)(0.5f) * ((V)(1) + F(erf)(x * (V)(SQRT_HALF))); }

INLINE V F(hardswish)(V x) {
    const V shifted = x + (V)(3);
    return x * ((shifted < (V)(0) ? (V)(0) : shifted > (V)(6) ? (V)(6) : shifted) / (V)(6));
}
