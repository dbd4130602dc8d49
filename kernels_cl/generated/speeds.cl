// Calls one function again and again, on values that differ from lane to lane and from call to
// call. speeds.py fills in the parts in braces.

#include "vectors.h"

// {helpers}

#define V VECTOR(TYPE)
#define REPEAT(value)                                            \
    NO_UNROLL for (int r = 0; r < rounds; r++) {                 \
        V x = from, y = most - from;                             \
        NO_UNROLL for (int n = 0; n < STEPS; n++) {              \
            sum += value;                                        \
            x += step;                                           \
            y -= step;                                           \
        }                                                        \
    }                                                            \
    break

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void speeds(global TYPE *out,
                                                                       const int function,
                                                                       const int rounds) {
    // Floats are between 0.2 and 1.8, and integers between 4 and 36.
    const TYPE unit = (TYPE)0.5f == 0 ? 1 : 0.05f;
    union {
        V whole;
        TYPE lane[WIDTH];
    } lanes;
    for (int l = 0; l < WIDTH; l++) lanes.lane[l] = (4 + (get_global_id(0) * 5 + l * 3) % 26) * unit;
    const V from = lanes.whole, step = (V)(unit), most = (V)(40 * unit);
    V sum = 0;
    switch (function) {
        // {cases}
    }
    lanes.whole = sum;
    for (int l = 1; l < WIDTH; l++) lanes.lane[0] += lanes.lane[l];
    out[get_global_id(0)] = lanes.lane[0];
}
