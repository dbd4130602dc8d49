// The three transforms of Winograd's convolution on a CPU: see winograd.h. STAGE picks one.
//
// Vectors run along the channels, so that a small image wastes no lanes. A plane of filters is
// [input channel][output channel], and one of inputs or of products is [tile][channel], with rows
// of whole vectors. A task takes CHANNELS channels of RUN tiles in one row, or of RUN input
// channels. `p` numbers the channels of all groups in a row. Images are transposed through
// `strip`, unless their channels are contiguous.
//
// The peaks are [tile][peak][slot]. A slot is a task's channels, or where there are several groups,
// one channel.

#include "types.h"
#include "out_of_line.h"
#include "vector.h"
#include "lanes.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "matmul/cpu_pack.h"
#include "conv2d/windows.h"
#include "conv2d/cpu/cpu_image.h"
#include "winograd.h"
#include "winograd_guard.h"

#define VECTORS (CHANNELS / WIDTH)
#define COLUMNS (CEIL_DIV(RUN * TILE + 2, WIDTH) * WIDTH)

#define STORE_SQUARE(square, to)                 \
    UNROLL for (int i = 0; i < SIZE * SIZE; i++) \
        STORE_REALS(global, square[i], to + i * planes.plane);

INLINE real greatest_lane(vec x) {
    UNROLL for (int done = 1; done < WIDTH; done *= 2)
        x = GREATER((vec)(x.even, x.even), (vec)(x.odd, x.odd));
    return x.s0;
}

#if STAGE == FILTERS

DEFINE_PACK(pack_private, private)

INLINE void measure_filter(global const stored *filter, global real *norms, const Product p) {
    Lanes sums = {0};
    vec greatest = 0;
    NO_UNROLL for (int k = 0; k < p.k; k += WIDTH) {
        const vec sizes = MAGNITUDE(gather(filter + k, 1, p.k - k));
        sums.whole += sizes, greatest = GREATER(greatest, sizes);
    }
    real sum = 0;
    UNROLL for (int l = 0; l < WIDTH; l++) sum += sums.lane[l];
    store_norms(norms, sum, greatest_lane(greatest), p);
}

OUT_OF_LINE void run_task(WINOGRAD_ARGUMENTS, uint task) {
    vec filters[VECTORS * RUN * 9], square[SIZE * SIZE];
    uint rest = task;
    const int m0 = take(&rest, CEIL_DIV(p.m, CHANNELS)) * CHANNELS, c0 = rest * RUN;
    const int outputs = MIN(CHANNELS, p.m - m0), inputs = MIN(RUN, w.channels - c0);
    pack_private(a + p.a.offset + (long)m0 * p.k + c0 * 9, 1, p.k, inputs * 9, outputs, outputs,
                 filters, WIDTH, 1, RUN * 9);
    NO_UNROLL for (int c = 0; c < inputs; c++) {
        NO_UNROLL for (int v = 0; v * WIDTH < outputs; v++) {
            UNROLL for (int i = 0; i < 9; i++)
                square[i / 3 * SIZE + i % 3] = filters[(v * RUN + c) * 9 + i];
            TRANSFORM(filter, square, 3, SIZE)
            STORE_SQUARE(square, transformed + (long)(c0 + c) * planes.pitch + m0 + v * WIDTH)
        }
    }
    // The tasks of these output channels share their norms out.
    NO_UNROLL for (int m = m0 + rest; m < m0 + outputs; m += CEIL_DIV(w.channels, RUN))
        measure_filter(a + p.a.offset + (long)m * p.k, norms + m, p);
}

#else

#define GROUP_SLOTS (planes.groups > 1 ? w.channels : CEIL_DIV(w.channels, CHANNELS))
#define SLOTS \
    (planes.groups > 1 ? CEIL_DIV(planes.groups * w.channels, WIDTH) * WIDTH : GROUP_SLOTS)

#if STAGE == OUTPUTS

// Of one tile in one group.
typedef struct {
    int group;
    real least, peak;
} Range;

INLINE Range range_of(global const real *peaks, int group, int row0, int column0, const Windows w,
                      const Planes planes) {
    real own[PEAKS] = {0};
    NO_UNROLL for (int slot = group * GROUP_SLOTS; slot < (group + 1) * GROUP_SLOTS; slot++)
        UNROLL for (int k = 0; k < PEAKS; k++) own[k] = GREATER(own[k], peaks[k * SLOTS + slot]);
    return (Range){group, least_peak(own, row0, column0, w), own[PEAKS - 1]};
}

INLINE bool any_lane(ivec mask) {
    UNROLL for (int done = 1; done < WIDTH; done *= 2)
        mask = (ivec)(mask.even, mask.even) | (ivec)(mask.odd, mask.odd);
    return mask.s0;
}

// `to` is the tile's place in a strip. Its `risky` lanes are summed again.
OUT_OF_LINE void mend(vec *to, const ivec *risky, global const stored *filter, int count,
                      global const stored *x, int y0, int x0, const Product *p, const Windows *w) {
    vec sums[TILE * SIZE];
    sum_directly(sums, TILE, filter, count, x, y0, x0, *p, *w);
    NO_UNROLL for (int i = 0; i < TILE; i++, to += COLUMNS + 1)
        UNROLL for (int j = 0; j < TILE; j++) to[j] = *risky ? sums[i * SIZE + j] : to[j];
}

#endif

OUT_OF_LINE void run_task(WINOGRAD_ARGUMENTS, uint task) {
    vec strip[VECTORS][SIZE][COLUMNS + 1], square[SIZE * SIZE], lanes[WIDTH];
    const int channels = STAGE == INPUTS ? w.channels * p.inner_batches : p.m;
    uint rest = task;
    const int tile0 = take(&rest, CEIL_DIV(TILES_X, RUN)) * RUN;
    const int tile_row = take(&rest, TILES_Y);
    const int c0 = take(&rest, CEIL_DIV(channels, CHANNELS)) * CHANNELS, image = rest;
    const int tiles = MIN(RUN, TILES_X - tile0), row0 = tile_row * TILE, column0 = tile0 * TILE;
    const int vectors = CEIL_DIV(MIN(CHANNELS, channels - c0), WIDTH);
    const long tile = ((long)image * TILES_Y + tile_row) * TILES_X + tile0;
    global real *first = transformed + tile * planes.pitch + c0;
    peaks += tile * PEAKS * SLOTS;

#if STAGE == INPUTS
    const bool contiguous = p.b.down == 1 && channels % WIDTH == 0;
    NO_UNROLL for (int i = 0, y = row0 - w.y.pad; contiguous && i < SIZE; i++, y++) {
        global const stored *row = b + PLANE(b, image, 0, c0) + (long)y * w.y.pitch;
        NO_UNROLL for (int j = 0, x = column0 - w.x.pad; j < tiles * TILE + 2; j++, x++) {
            const bool inside = INSIDE(w.y, y) && INSIDE(w.x, x);
            global const stored *from = row + (long)x * w.x.pitch;
            NO_UNROLL for (int v = 0; v < vectors; v++)
                strip[v][i][j] = inside ? LOAD_VEC(from + v * WIDTH) : (vec)(0);
        }
    }
    NO_UNROLL for (int v = 0; !contiguous && v < vectors; v++) {
        NO_UNROLL for (int j = 0; j < tiles * TILE + 2; j += WIDTH) {
            const Comb comb = comb_of(column0 + j - w.x.pad, 1, w);
            NO_UNROLL for (int i = 0, y = row0 - w.y.pad; i < SIZE; i++, y++) {
                NO_UNROLL for (int l = 0; l < WIDTH; l++) {
                    const int c = MIN(c0 + v * WIDTH + l, channels - 1);
                    const long row = PLANE(b, image, 0, c) + (long)y * w.y.pitch;
                    lanes[l] = INSIDE(w.y, y) ? load_comb(b, row, comb, w) : (vec)(0);
                }
                transpose(lanes);
                UNROLL for (int l = 0; l < WIDTH; l++) strip[v][i][j + l] = lanes[l];
            }
        }
    }
    NO_UNROLL for (int t = 0; t < tiles; t++, peaks += PEAKS * SLOTS) {
        vec own[PEAKS] = {0};
        NO_UNROLL for (int v = 0; v < vectors; v++) {
            UNROLL for (int i = 0; i < SIZE * SIZE; i++)
                square[i] = strip[v][i / SIZE][t * TILE + i % SIZE];
            raise_peaks(own, square);
            if (planes.groups > 1) {
                UNROLL for (int k = 0; k < PEAKS; k++) {
                    STORE_REALS(global, own[k], peaks + k * SLOTS + c0 + v * WIDTH);
                    own[k] = 0;
                }
            }
            TRANSFORM(input, square, SIZE, SIZE)
            STORE_SQUARE(square, first + (long)t * planes.pitch + v * WIDTH)
        }
        if (planes.groups == 1)
            UNROLL for (int k = 0; k < PEAKS; k++)
                peaks[k * SLOTS + c0 / CHANNELS] = greatest_lane(own[k]);
    }
#else
    vec lines[WIDTH][TILE * COLUMNS / WIDTH + 2];
    const int each = p.m / planes.groups, group0 = c0 / each;
    NO_UNROLL for (int t = 0; t < tiles; t++, peaks += PEAKS * SLOTS) {
        const int left = column0 + t * TILE;
        Range range = range_of(peaks, group0, row0, left, w, planes);
        NO_UNROLL for (int v = 0; v < vectors; v++) {
            global const real *from = first + (long)t * planes.pitch + v * WIDTH;
            UNROLL for (int i = 0; i < SIZE * SIZE; i++) {
                PREFETCH(from + i * planes.plane + planes.pitch);
                square[i] = LOAD_REALS(global, from + i * planes.plane);
            }
            const vec size = size_of(square);
            TRANSFORM(output, square, SIZE, TILE)
            UNROLL for (int i = 0; i < TILE * TILE; i++)
                strip[v][i / TILE][t * TILE + i % TILE] = square[i / TILE * SIZE + i % TILE];

            // A vector may hold channels of several groups.
            const int m0 = c0 + v * WIDTH, end = MIN(m0 + WIDTH, p.m);
            const vec sum = LOAD_REALS(global, norms + m0);
            const vec spread = LOAD_REALS(global, norms + p.m + m0);
            const uvec m = lane_numbers() + (uvec)(m0);
            NO_UNROLL for (int group = range.group; group * each < end; group++) {
                if (group > range.group) range = range_of(peaks, group, row0, left, w, planes);
                const ivec risky = at_risk(size, sum, spread, range.least, range.peak, w.channels) &
                                   (m - (uvec)(group * each) < (uvec)(each));
                if (any_lane(risky))
                    mend(&strip[v][0][t * TILE], &risky, a + p.a.offset + (long)m0 * p.k, end - m0,
                         b + PLANE(b, image, 0, group * w.channels), row0 - w.y.pad,
                         left - w.x.pad, &p, &w);
            }
        }
    }
    const int rows = MIN(TILE, w.y.out - row0), columns = MIN(tiles * TILE, w.x.out - column0);
    const bool contiguous = p.out.down == 1 && channels % WIDTH == 0;
    const Sink sink = SINK(image, 0, c0, 0);
    NO_UNROLL for (int i = 0; contiguous && i < rows; i++)
        NO_UNROLL for (int j = 0; j < columns; j++)
            NO_UNROLL for (int v = 0; v < vectors; v++)
                deliver_channels(strip[v][i][j], sink, (row0 + i) * w.x.out + column0 + j,
                                 v * WIDTH, p, e);
    NO_UNROLL for (int v = 0; !contiguous && v < vectors; v++) {
        NO_UNROLL for (int i = 0; i < rows; i++) {
            NO_UNROLL for (int j = 0; j < columns; j += WIDTH) {
                UNROLL for (int l = 0; l < WIDTH; l++) lanes[l] = strip[v][i][j + l];
                transpose(lanes);
                UNROLL for (int l = 0; l < WIDTH; l++)
                    PUT_PRIVATE(lanes[l], (real *)lines[l] + i * columns + j);
            }
        }
        NO_UNROLL for (int m = c0 + v * WIDTH; m < MIN(c0 + (v + 1) * WIDTH, channels); m++)
            deliver((const real *)lines[m % WIDTH], columns, rows, columns,
                    SINK(image, 0, m, 0), row0 * w.x.out + column0, w.x.out, 1, p, e);
    }
#endif
}

#endif

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void cpu_winograd(WINOGRAD_ARGUMENTS) {
    FOR_EACH_OF(task, planes.tasks)
        run_task(a, b, bias, residual, out, partial, p, e, w, transformed, peaks, norms, planes,
                 task);
}
