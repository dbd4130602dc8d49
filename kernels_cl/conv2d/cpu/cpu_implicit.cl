// Implicit GEMM on a CPU with vectors along the output channels, which must come in whole vectors.
//
// A register tile is TILE_M pixels × TILE_N channels. Each pixel's input is broadcast from the
// patch (see cpu_patch.h), so no window is ever written out and no lane is lost on a small image.
// The weights come as panels, [term][TILE_N]: from `panels`, which matmul/pack.cl filled, or else
// packed here just before their use. A slab has whole windows. Sums are transposed as they leave,
// unless the result has its channels last.

#include "types.h"
#include "out_of_line.h"
#include "vector.h"
#include "lanes.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "matmul/cpu_tile.h"
#include "conv2d/windows.h"
#include "cpu_image.h"
#include "cpu_blocks.h"
#include "cpu_patch.h"
#include "matmul/cpu_pack.h"

DEFINE_PACK(pack_private, private)

// Whether each has its channels last.
typedef struct {
    int x, out;
} Layouts;

#define SWEEP(space, panel)                                                                   \
    NO_UNROLL for (int t = 0; t < tiles; t++) {                                               \
        const real *pixel[TILE_M];                                                            \
        UNROLL for (int i = 0; i < TILE_M; i++)                                               \
            pixel[i] = (const real *)inputs + pixel_at[t * TILE_M + i];                       \
        NEW_TILE(tile)                                                                        \
        _Pragma("unroll 2") for (long k = 0; k < slab.depth; k++) {                           \
            const long at = term_at[k];                                                       \
            ADD_TERM(tile, pixel[i][at], space, (space const real *)(panel) + k * TILE_N);    \
        }                                                                                     \
        keep_tile(tile, mine + t * TILE_M * VECTORS, VECTORS, slab.first);                    \
    }

OUT_OF_LINE void run_task(CONV_ARGUMENTS, const Blocks blocks, global const real *panels,
                          const Layouts last, uint task) {
    vec inputs[PATCH_BYTES / sizeof(vec) + 2], sums[SUM_BYTES / sizeof(vec) + WIDTH * VECTORS];
    vec filters[MAX_DEPTH * VECTORS], lines[WIDTH][MAX_PIXELS / WIDTH + 1];
    int term_at[MAX_DEPTH], pixel_at[MAX_PIXELS + TILE_M];
    const Region region = region_of(task, p, w, blocks);
    const Patch patch = patch_of(region, w, blocks);
    const int group = region.group0, taps = w.y.taps * w.x.taps;
    const int spacing = last.x ? blocks.channels : 1;
    int pixels = 0;
    NO_UNROLL for (int image = 0; image < region.images; image++)
        NO_UNROLL for (int i = 0; i < region.rows; i++)
            NO_UNROLL for (int j = 0; j < region.columns; j++)
                pixel_at[pixels++] = (image * patch.image + i * patch.pitch + j) * spacing;
    UNROLL for (int i = 0; i < TILE_M; i++) pixel_at[pixels + i] = 0;
    const int tiles = CEIL_DIV(pixels, TILE_M), panel_sums = tiles * TILE_M * VECTORS;

    FOR_EACH_SLAB(slab) {
        if (slab.first) locate_terms(term_at, patch, slab, w, blocks);
        if (slab.first && last.x) put_channels_last(term_at, slab, blocks);
        if (last.x)
            fill_channels_last((real *)inputs, b, group, patch, slab, region, p, w, blocks);
        else
            fill_patch((real *)inputs, b, group, patch, slab, region, p, w);
        NO_UNROLL for (int m = 0; m < region.m; m += TILE_N) {
            vec *mine = sums + m / TILE_N * panel_sums;
            if (panels) {
                const long first = (long)group * CEIL_DIV(p.m, TILE_N) * TILE_N + region.m0 + m;
                SWEEP(global, panels + first * p.k + (long)slab.channel0 * taps * TILE_N)
            } else {
                const int count = MIN(TILE_N, region.m - m);
                pack_private(a + PLANE(a, 0, group, region.m0 + m) + slab.channel0 * taps, 1,
                             p.a.down, slab.depth, count, count, filters, TILE_N, VECTORS, 0);
                SWEEP(private, filters)
            }
        }
    }

    if (last.out) {
        const vec *from = sums;
        NO_UNROLL for (int n = 0; n < region.images * region.rows; n++) {
            const Sink sink = SINK(region.image0 + n / region.rows, group, region.m0, 0);
            const int first = (region.row0 + n % region.rows) * w.x.out + region.column0;
            NO_UNROLL for (int j = 0; j < region.columns; j++, from += VECTORS)
                NO_UNROLL for (uint v = 0; v * WIDTH < region.m; v++)
                    deliver_channels(from[v / VECTORS * panel_sums + v % VECTORS], sink,
                                     first + j, v * WIDTH, p, e);
        }
        return;
    }
    NO_UNROLL for (int m = 0; m < region.m; m += WIDTH) {
        const vec *from = sums + m / TILE_N * panel_sums + m % TILE_N / WIDTH;
        NO_UNROLL for (int j = 0; j * WIDTH < pixels; j++) {
            vec square[WIDTH];
            UNROLL for (int l = 0; l < WIDTH; l++) square[l] = from[(j * WIDTH + l) * VECTORS];
            transpose(square);
            UNROLL for (int l = 0; l < WIDTH; l++) lines[l][j] = square[l];
        }
        NO_UNROLL for (int i = 0; i < region.images; i++)
            NO_UNROLL for (int l = 0; l < WIDTH; l++)
                deliver_region((const real *)lines[l] + i * region.rows * region.columns,
                               region.columns,
                               SINK(region.image0 + i, group, region.m0 + m + l, 0), region, p,
                               e, w);
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void cpu_implicit(
    CONV_ARGUMENTS, const Blocks blocks, global const real *panels, const Layouts last) {
    FOR_EACH_OF(task, blocks.tasks)
        run_task(a, b, bias, residual, out, partial, p, e, w, blocks, panels, last, task);
}
