// Direct convolution on a CPU, plain or transposed: see cpu_patch.h for the inputs.
//
// A register tile is TILE_M output channels × TILE_N neighbouring pixels. Pixels are numbered along
// the patch's pitch, so that a tile runs on over the end of a row, and the sums that fall on the
// halo are dropped. With TILE_M = 1 and many groups in a task, it is the depthwise form.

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

OUT_OF_LINE void run_task(CONV_ARGUMENTS, const Blocks blocks, uint task) {
    vec inputs[PATCH_BYTES / sizeof(vec) + VECTORS + 2], sums[SUM_BYTES / sizeof(vec) + 1];
    real filters[TILE_M * FILTER_PITCH];
    int term_at[MAX_DEPTH];
    const Region region = region_of(task, p, w, blocks);
    if (region.rows <= 0 || region.columns <= 0) return;
    const Patch patch = patch_of(region, w, blocks);
    const int tiles = CEIL_DIV((region.rows - 1) * patch.pitch + region.columns, TILE_N);
    const int sum_pitch = tiles * VECTORS | 1;
    int located_y = -1, located_x = -1;
    NO_UNROLL for (int group = region.group0; group < region.group0 + region.groups; group++) {
        FOR_EACH_SLAB(slab) {
            if (slab.taps_y != located_y || slab.taps_x != located_x)
                locate_terms(term_at, patch, slab, w, blocks);
            located_y = slab.taps_y;
            located_x = slab.taps_x;
            if (slab.depth) fill_patch((real *)inputs, b, group, patch, slab, region, p, w);
            NO_UNROLL for (int m = 0; m < region.m; m += TILE_M) {
                copy_filters(filters, a + PLANE(a, 0, group, region.m0 + m),
                             MIN(TILE_M, region.m - m), slab, region, p, w);
                NO_UNROLL for (int t = 0; t < tiles; t++) {
                    const real *pixels = (const real *)inputs + t * TILE_N;
                    NEW_TILE(tile)
                    _Pragma("unroll 2") for (long k = 0; k < slab.depth; k++)
                        ADD_TERM(tile, filters[i * FILTER_PITCH + k], private,
                                 pixels + term_at[k]);
                    keep_tile(tile, sums + m * sum_pitch + t * VECTORS, sum_pitch, slab.first);
                }
            }
        }
        NO_UNROLL for (int m = 0; m < region.m; m++)
            deliver_region((const real *)(sums + m * sum_pitch), patch.pitch,
                           SINK(region.image0, group, region.m0 + m, 0), region, p, e, w);
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void cpu_direct(CONV_ARGUMENTS,
                                                                      const Blocks blocks) {
    FOR_EACH_OF(task, blocks.tasks)
        run_task(a, b, bias, residual, out, partial, p, e, w, blocks, task);
}
