// The closed epilogue, act(alpha * acc + bias + residual), chosen at run time.
// It works on `vec` where vector.h comes first, and on `real` otherwise.

#ifndef WIDTH
typedef real vec;
#elif !defined(FLOAT64)
typedef JOIN(int, WIDTH) intv;
#define POLYNOMIALS 1
#endif

#define V vec
#define F(name) name##_vec
#include "special.h"
#undef V
#undef F

// In the order of ACTIVATIONS in epilogue.py.
enum { IDENTITY, CLIP, LEAKY_RELU, GELU, SILU, HARDSWISH };

typedef struct {
    real alpha, low, high, slope;
    int activation, has_bias, has_residual, unused;
} Epilogue;

// Adding 0 would turn -0 into 0.
#define NO_ADDEND (-0.0f)

// Comparisons, not fmin and fmax, so that NaN passes through as it does in NumPy.
INLINE vec clip(vec x, real low, real high) {
    x = x < (vec)(low) ? (vec)(low) : x;
    return x > (vec)(high) ? (vec)(high) : x;
}

#ifdef FLOAT64
#define SQRT_HALF M_SQRT1_2
#else
#define SQRT_HALF M_SQRT1_2_F
#endif

// A polynomial at each place that stores would make a kernel much slower to compile.
#if POLYNOMIALS
#define SMOOTH static __attribute__((noinline))

// The normal distribution's tail is 2 to the power of one polynomial, to within 1e-7. That takes
// half the operations of erf, which also has to be relatively exact near zero.
SMOOTH vec gelu(vec x) {
    const vec a = JOIN(as_float, WIDTH)(JOIN(as_int, WIDTH)(x) & 0x7fffffff);
    vec p = ((8.85182262e-06f * a - 5.76446154e-05f) * a - 0.00040713685f) * a + 0.00736334532f;
    p = (((p * a - 0.052666756f) * a - 0.459164279f) * a - 1.15110884f) * a - 1.0f;
    const vec shifted = p + 0x1.8p23f, r = p - (shifted - 0x1.8p23f);
    vec power = (0.00132647423f * r + 0.00967151798f) * r + 0.0555073376f;
    power = ((power * r + 0.24022242f) * r + 0.693146978f) * r + 1.0f;
    const intv bits = JOIN(as_int, WIDTH)(power) + (JOIN(as_int, WIDTH)(shifted) << 23);
    const vec tail = JOIN(as_float, WIDTH)(bits & (a < (vec)(5.6f)));
    return x * (x < (vec)(0) ? tail : 1.0f - tail);
}
#else
#define SMOOTH INLINE
SMOOTH vec gelu(vec x) { return x * (real)0.5f * ((real)1 + erf_vec(x * SQRT_HALF)); }
#endif
SMOOTH vec silu(vec x) { return x / ((real)1 + exp_vec(-x)); }

INLINE vec activate(vec x, const Epilogue e) {
    if (e.activation == IDENTITY) return x;
    if (e.activation == CLIP) return clip(x, e.low, e.high);
    if (e.activation == LEAKY_RELU) return x < (vec)(0) ? x * e.slope : x;
    if (e.activation == GELU) return gelu(x);
    if (e.activation == SILU) return silu(x);
    return x * (clip(x + (real)3, 0, 6) / (real)6);
}
