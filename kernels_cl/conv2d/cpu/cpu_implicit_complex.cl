// Implicit GEMM on a CPU for any shape, plain or transposed, on matmul's own register tile.
//
// A task gathers each slab's windows into a private block, [term][pixel], and multiplies the
// weights by that. Its pixels follow each other without gaps, through several images if they are
// small. A split takes a share of the input channels.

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

DEFINE_TILE(multiply, private, private)

OUT_OF_LINE void run_task(CONV_ARGUMENTS, const Blocks blocks, uint task) {
    vec windows[PATCH_BYTES / sizeof(vec)], sums[SUM_BYTES / sizeof(vec) + 1];
    real filters[TILE_M * FILTER_PITCH];
    const Region region = region_of(task, p, w, blocks);
    if (region.rows <= 0 || region.columns <= 0) return;
    const int pixels = region.rows * region.columns, group = region.group0;
    const int tiles = CEIL_DIV(region.images * pixels, TILE_N);
    // It leaves a vector for what a copy spills, and spreads the rows over the cache's sets.
    const int pitch = (tiles * VECTORS + 1) | 1;
    FOR_EACH_SLAB(slab) {
        vec *term = windows;
        NO_UNROLL for (int c = slab.channel0; c < slab.channel0 + slab.channels; c++) {
            NO_UNROLL for (int r = 0; r < slab.taps_y; r++) {
                NO_UNROLL for (int s = 0; s < slab.taps_x; s++, term += pitch) {
                    UNROLL for (int j = 1; j <= VECTORS; j++) term[tiles * VECTORS - j] = 0;
                    NO_UNROLL for (int i = 0; i < region.images; i++)
                        copy_inputs((real *)term + i * pixels, region.columns, region.rows,
                                    region.columns, b, PLANE(b, region.image0 + i, group, c),
                                    slab.y0 + r * w.y.reach, slab.x0 + s * w.x.reach,
                                    2 * p.b.down, w);
                }
            }
        }
        NO_UNROLL for (int m = 0; m < region.m; m += TILE_M) {
            copy_filters(filters, a + PLANE(a, 0, group, region.m0 + m),
                         MIN(TILE_M, region.m - m), slab, region, p, w);
            NO_UNROLL for (int t = 0; t < tiles; t++)
                multiply(filters, FILTER_PITCH, 1, TILE_M, (const real *)windows + t * TILE_N,
                         pitch * WIDTH, 8 * pitch * WIDTH, slab.depth,
                         sums + m * pitch + t * VECTORS, pitch, slab.first);
        }
    }
    NO_UNROLL for (int i = 0; i < region.images; i++)
        NO_UNROLL for (int m = 0; m < region.m; m++)
            deliver_region((const real *)(sums + m * pitch) + i * pixels, region.columns,
                           SINK(region.image0 + i, group, region.m0 + m, region.split), region,
                           p, e, w);
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void cpu_implicit_complex(
    CONV_ARGUMENTS, const Blocks blocks) {
    FOR_EACH_OF(task, blocks.tasks)
        run_task(a, b, bias, residual, out, partial, p, e, w, blocks, task);
}
