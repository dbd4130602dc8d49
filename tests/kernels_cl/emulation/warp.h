// kernels_cl/attention/warp.h in plain C.

static float offered[MOST_ITEMS];

static void nothing(void) {}

static float from_lane(float x, int bits) {
    offered[item_now] = x;
    as_warp(nothing);
    x = offered[item_now ^ bits];
    as_warp(nothing);
    return x;
}

static float power_of_two(float x) { return x < -126 ? 0 : exp2f(x); }

static uint pair_of(float low, float high) {
    half pair[2];
    vstore_half(low, 0, pair), vstore_half(high, 1, pair);
    return *(uint *)pair;
}
