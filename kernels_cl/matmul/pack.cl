// Packs `b` for blocked.cl, as reals laid out [matrix][panel][k][panel_vectors vectors], and so
// absorbs its strides and its type. `p` describes only the distinct matrices of a broadcast `b`.
// The panel's width is an argument, so that one build serves every tile.

#include "types.h"
#include "vector.h"
#include "epilogue.h"
#include "product.h"
#include "cpu_task.h"
#include "cpu_pack.h"

DEFINE_PACK(pack_global, global)

// A task is block_k rows of block_n columns.
kernel __attribute__((reqd_work_group_size(1, 1, 1))) void pack(
    global const stored *b, global vec *panels, const Product p, const Blocking blocking,
    const int panel_vectors) {
    const int blocks_k = CEIL_DIV(p.k, blocking.block_k);
    const int blocks_n = CEIL_DIV(p.n, blocking.block_n);
    const int panel_columns = panel_vectors * WIDTH;
    const long panel_step = (long)p.k * panel_vectors;
    FOR_EACH_TASK(index) {
        const int batch = index / blocks_n / blocks_k;
        const int k0 = index / blocks_n % blocks_k * blocking.block_k;
        const int column0 = index % blocks_n * blocking.block_n;
        const long panel = (long)batch * CEIL_DIV(p.n, panel_columns) + column0 / panel_columns;
        pack_global(AT(b, k0, column0) + START(b, batch), p.b.down, p.b.across,
                    MIN(blocking.block_k, p.k - k0), MIN(blocking.block_n, p.n - column0),
                    p.n - column0, panels + panel * panel_step + (long)k0 * panel_vectors,
                    panel_columns, panel_vectors, panel_step);
    }
}
