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

static bool in_any_lane(bool holds) {
    offered[item_now] = holds;
    as_warp(nothing);
    for (int lane = 0; lane < 32; lane++) holds |= offered[item_now / 32 * 32 + lane] != 0;
    as_warp(nothing);
    return holds;
}

static float product_of(float x, float y) { return x * y; }
