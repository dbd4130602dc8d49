// kernels_cl/narrow/pairs.h in plain C.

#define SHARED static

static float half_of(uint pair, int which) { return LOAD((const stored *)&pair + which); }

static uint fma_of_pairs(uint x, uint y, uint z) {
    uint pair;
    for (int n = 0; n < 2; n++)
        STORE(half_of(x, n) * half_of(y, n) + half_of(z, n), (stored *)&pair + n);
    return pair;
}

static uint masked_into(uint x, uint mask, uint bits) { return x & mask | bits; }

static uint bytes_of(uint x, uint y, uint choice) {
    uint chosen = 0;
    for (int n = 0; n < 4; n++)
        chosen |= (uchar)(((ulong)y << 32 | x) >> 8 * (choice >> 4 * n & 7)) << 8 * n;
    return chosen;
}

static struct { float *d; const uint *a, *b; } operands[MOST_ITEMS];

static void mma(void) {
    for (int row = 0; row < 16; row++)
        for (int column = 0; column < 8; column++)
            for (int k = 0; k < 16; k++) {
                const int ours = item_now + row % 8 * 4, theirs = item_now + column * 4;
                operands[ours + column / 2].d[row / 8 * 2 + column % 2] +=
                    half_of(operands[ours + k % 8 / 2].a[k / 8 * 2 + row / 8], k % 2) *
                    half_of(operands[theirs + k % 8 / 2].b[k / 8], k % 2);
            }
}

static void multiply_pairs(float *d, const uint *a, const uint *b) {
    operands[item_now].d = d, operands[item_now].a = a, operands[item_now].b = b;
    as_warp(mma);
}
