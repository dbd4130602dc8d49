// Finds the tiles on which Winograd's transforms can't be trusted, and sums those directly.
//
// The transforms mix all of a tile's inputs, so their rounding follows the largest input of the
// tile, and an infinity or NaN reaches all of its outputs. An output may err only by 1e-5 of its
// own window's largest input, times the sum of its filter's magnitudes.
//
// So the inputs' stage notes PEAKS magnitudes for each tile: the greatest in each quarter of its
// middle, and last that of all of it. Each window holds a whole quarter. A slot has them for some
// channels of a group. The filters' stage notes two norms for each output channel.

#define QUARTERS (TILE / 2)
#define PEAKS (QUARTERS * QUARTERS + 1)

#ifdef FLOAT64
#define TINY DBL_MIN
#else
#define TINY FLT_MIN
#endif

#ifdef WIDTH
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define BITS_OF(x) JOIN(as_, JOIN(INTEGER, WIDTH))(x)
#define MAGNITUDE(x) JOIN(as_, JOIN(REAL, WIDTH))(BITS_OF(x) & ~BITS_OF((vec)(-0.0f)))
#else
#define GREATER fmax
#define MAGNITUDE fabs
#define gather(p, stride, count) LOAD(p)
#endif

// NaN may be passed over here, since it shows in the products.
INLINE void raise_peaks(vec *peaks, const vec *square) {
    UNROLL for (int i = 0; i < SIZE; i++) {
        UNROLL for (int j = 0; j < SIZE; j++) {
            const bool rim = i % (SIZE - 1) == 0 || j % (SIZE - 1) == 0;
            const int k = rim ? PEAKS - 1 : (i - 1) / 2 * QUARTERS + (j - 1) / 2;
            const vec size = MAGNITUDE(square[i * SIZE + j]);
            peaks[k] = GREATER(peaks[k], size);
        }
    }
    UNROLL for (int k = 0; k < PEAKS - 1; k++)
        peaks[PEAKS - 1] = GREATER(peaks[PEAKS - 1], peaks[k]);
}

// Every window of the tile at (row0, column0) holds an input of at least this magnitude.
INLINE real least_peak(const real *peaks, int row0, int column0, const Windows w) {
    real least = peaks[0];
    UNROLL for (int k = 1; k < PEAKS - 1; k++)
        if (row0 + k / QUARTERS * 2 < w.y.out && column0 + k % QUARTERS * 2 < w.x.out)
            least = MIN(least, peaks[k]);
    return least;
}

// From the sum and the greatest of a filter's magnitudes. The second norm bounds the root of their
// squares, which could underflow, and allows for the coarse rounding of subnormal weights.
INLINE void store_norms(global real *norms, real sum, real greatest, const Product p) {
    norms[0] = sum;
    norms[p.m] = sum > 0 ? sqrt(sum) * sqrt(greatest) + 64 * TINY : 0;
}

// No output of these products is greater.
INLINE vec size_of(const vec *products) {
    vec size = 0;
    UNROLL for (int i = 0; i < SIZE; i++) {
        vec row = 0;
        UNROLL for (int j = 0; j < SIZE; j++) row += GAIN(j) * MAGNITUDE(products[i * SIZE + j]);
        size += GAIN(i) * row;
    }
    return size;
}

// In roundings of float32, of which 168 make 1e-5. The error has a part from each channel's own
// rounding, which adds up at random, and a part from summing the channels, which follows the
// products. The factors cover the worst of a million tiles of spikes, constants and one-tap
// filters, on float32 units and on tensor cores. Subnormal errors don't count.
INLINE ivec at_risk(vec size, vec sum, vec spread, real least, real peak, int channels) {
    const vec error = 40 * (peak + TINY) * spread + (real)MIN(8 + channels / 16, 20) * size;
    return !(error - (168 * least * sum + 0x1p20f * TINY) <= (vec)(0));
}

// `rows` rows of a tile's outputs, whose first input is (y0, x0), for `count` filters from `filter`
// on. `x` is their group's first channel, and `sums` has its rows SIZE apart.
INLINE void sum_directly(vec *sums, const int rows, global const stored *filter, int count,
                         global const stored *x, int y0, int x0, const Product p, const Windows w) {
    UNROLL for (int i = 0; i < rows * TILE; i++) sums[i / TILE * SIZE + i % TILE] = 0;
    NO_UNROLL for (int c = 0; c < w.channels; c++, x += p.b.down) {
        vec parts[TILE * TILE] = {0};
        NO_UNROLL for (int r = 0; r < 3; r++, filter += 3) {
            vec taps[3];
            UNROLL for (int s = 0; s < 3; s++) taps[s] = gather(filter + s, p.k, count);
            UNROLL for (int i = 0; i < rows; i++) {
                const int row = y0 + r + i;
                real inputs[SIZE];
                UNROLL for (int j = 0; j < SIZE; j++) {
                    const bool inside = INSIDE(w.y, row) & INSIDE(w.x, x0 + j);
                    inputs[j] = inside ? LOAD(x + (row * w.y.pitch + (x0 + j) * w.x.pitch)) : 0;
                }
                UNROLL for (int k = 0; k < 3 * TILE; k++)
                    parts[i * TILE + k / 3] += taps[k % 3] * inputs[k / 3 + k % 3];
            }
        }
        UNROLL for (int i = 0; i < rows * TILE; i++) sums[i / TILE * SIZE + i % TILE] += parts[i];
    }
}
