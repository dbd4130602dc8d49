// Winograd's F(TILE × TILE, 3 × 3). Each SIZE × SIZE square of inputs and each filter is
// transformed, the SIZE² planes are multiplied as matrices, and the products are transformed back.
// The transforms work on `vec`, so on a CPU they take a vector of channels at once.

#define SIZE (TILE + 2)

// In the order of STAGES in winograd.py.
#define FILTERS 0
#define INPUTS 1
#define OUTPUTS 2

// The planes of the buffer lie `plane` reals apart, and their rows `pitch`.
typedef struct {
    long plane;
    int pitch, tasks, groups, unused;
} Planes;

// `peaks` and `norms` are for winograd_guard.h.
#define WINOGRAD_ARGUMENTS                                                      \
    CONV_ARGUMENTS, global real *UNIQUE transformed, global real *UNIQUE peaks, \
        global real *UNIQUE norms, const Planes planes
#define TILES_Y CEIL_DIV(w.y.out, TILE)
#define TILES_X CEIL_DIV(w.x.out, TILE)

// Each works in place, on the values v[0], v[n], v[2n] and so on. GAIN is how much of the error
// of product i reaches an output.
#if TILE == 2

#define GAIN(i) ((real)2)

INLINE void transform_filter(vec *v, const int n) {
    const vec ends = v[0] + v[2 * n], middle = v[n];
    v[3 * n] = v[2 * n];
    v[n] = (ends + middle) * (real)0.5f;
    v[2 * n] = (ends - middle) * (real)0.5f;
}

INLINE void transform_input(vec *v, const int n) {
    const vec d1 = v[n], d2 = v[2 * n];
    v[0] -= d2;
    v[n] = d1 + d2;
    v[2 * n] = d2 - d1;
    v[3 * n] -= d1;
}

INLINE void transform_output(vec *v, const int n) {
    v[0] += v[n] + v[2 * n];
    v[n] += v[3 * n] - v[2 * n];
}

#else

// The points are 0, ±P, ±Q and infinity. These round half as much as the usual ±1 and ±2, and their
// powers are exact.
#define P ((real)0.625f)
#define Q ((real)1.5f)
#define GAIN(i) ((i) == 3 || (i) == 4 ? Q * Q * Q : 1)

INLINE void transform_filter(vec *v, const int n) {
    const vec g0 = v[0], g1 = v[n], g2 = v[2 * n];
    const real over_p = 1 / (2 * P * P * (P * P - Q * Q));
    const real over_q = 1 / (2 * Q * Q * (Q * Q - P * P));
    v[0] = g0 * (1 / (P * P * Q * Q));
    v[n] = (g0 + P * P * g2 + P * g1) * over_p;
    v[2 * n] = (g0 + P * P * g2 - P * g1) * over_p;
    v[3 * n] = (g0 + Q * Q * g2 + Q * g1) * over_q;
    v[4 * n] = (g0 + Q * Q * g2 - Q * g1) * over_q;
    v[5 * n] = g2;
}

INLINE void transform_input(vec *v, const int n) {
    const vec d1 = v[n], d2 = v[2 * n], d3 = v[3 * n], d4 = v[4 * n];
    const vec even_p = d4 - Q * Q * d2, odd_p = d3 - Q * Q * d1;
    const vec even_q = d4 - P * P * d2, odd_q = d3 - P * P * d1;
    v[0] = P * P * Q * Q * v[0] + (d4 - (P * P + Q * Q) * d2);
    v[n] = even_p + P * odd_p;
    v[2 * n] = even_p - P * odd_p;
    v[3 * n] = even_q + Q * odd_q;
    v[4 * n] = even_q - Q * odd_q;
    v[5 * n] = P * P * Q * Q * d1 + (v[5 * n] - (P * P + Q * Q) * d3);
}

INLINE void transform_output(vec *v, const int n) {
    const vec even_p = v[n] + v[2 * n], odd_p = v[n] - v[2 * n];
    const vec even_q = v[3 * n] + v[4 * n], odd_q = v[3 * n] - v[4 * n];
    v[0] += even_p + even_q;
    v[n] = P * odd_p + Q * odd_q;
    v[2 * n] = P * P * even_p + Q * Q * even_q;
    v[3 * n] = P * P * P * odd_p + (Q * Q * Q * odd_q + v[5 * n]);
}

#endif

// Along the first `rows` rows of a SIZE × SIZE square, and then down its first `columns` columns.
#define TRANSFORM(what, square, rows, columns)                                      \
    UNROLL for (int i = 0; i < (rows); i++) transform_##what(square + i * SIZE, 1); \
    UNROLL for (int j = 0; j < (columns); j++) transform_##what(square + j, SIZE);
