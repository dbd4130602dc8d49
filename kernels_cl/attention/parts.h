// A part of a row is what some of its keys give: their top score, their total weight, and their
// weighted values. Parts are merged by their tops.

#define MERGE(parts, count, pitch, d)                                              \
    real top = -INFINITY, total = 0, sum = 0;                                      \
    _Pragma("unroll 4") for (int n = 0; n < count; n++) top = fmax(top, parts[n * pitch]); \
    _Pragma("unroll 4") for (int n = 0; n < count; n++) {                          \
        const real fading = exp(parts[n * pitch] - SHIFT_FOR(top));                \
        total += fading * parts[n * pitch + 1];                                    \
        sum += fading * parts[n * pitch + 2 + d];                                  \
    }

INLINE void finish(real sum, real total, global const stored *v, global stored *row, int d,
                   const Attention p) {
    if (IS_DROPPED(total)) store_dropped(v, row, d, p.out_width, p);
    else STORE(sum / DIVISOR(total), row + d * p.out.across);
}
