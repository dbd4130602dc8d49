// A matrix times one vector on a GPU, where both lie along k in runs of 16 bytes. Nothing is shared
// before the end, so no barrier holds a load back.
//
// `lanes` neighbouring work-items share ROWS rows, and each takes DEPTH runs of them at a step.

#include "types.h"
#include "epilogue.h"
#include "product.h"

#define RUN (16 / (int)sizeof(stored))
// The sums meet in two rounds. In the first, a work-item adds up this many.
#define FIRST 16

INLINE void widen(real4 *to, uint4 bits) {
#ifdef FLOAT16
    const float8 x = vload_half8(0, (const stored *)&bits);
    to[0] = x.lo, to[1] = x.hi;
#else
    to[0] = as_float4(bits);
#endif
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void vector(PRODUCT_ARGUMENTS,
                                                                      const int lanes) {
    local real4 shared[ROWS * ITEMS / 4];
    local real parts[ROWS * ITEMS / FIRST];
    const int item = get_local_id(0), shift = 31 - clz(lanes), lane = item & (lanes - 1);
    const int rows = ROWS * ITEMS >> shift, team = item >> shift, runs = p.k / RUN;
    uint tile = get_group_id(0);
    if (p.batches > 1) {
        const int batch = tile / CEIL_DIV(p.m, rows);
        tile -= batch * CEIL_DIV(p.m, rows);
        a += START(a, batch) - p.a.offset, b += START(b, batch) - p.b.offset;
        out += START(out, batch) - p.out.offset, bias += START(bias, batch) - p.bias.offset;
        residual += START(residual, batch) - p.residual.offset;
    }
    const int row0 = tile * rows, mine = row0 + item;
    const bool stores = item < rows && mine < p.m;
    const real first = stores && e.has_bias ? LOAD(AT(bias, mine, 0) + p.bias.offset) : NO_ADDEND;
    const real second =
        stores && e.has_residual ? LOAD(AT(residual, mine, 0) + p.residual.offset) : NO_ADDEND;

    global const uint4 *from[ROWS];
    real sums[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) {
        from[i] = (global const uint4 *)(AT(a, MIN(row0 + team * ROWS + i, p.m - 1), 0) + p.a.offset);
        sums[i] = 0;
    }
    NO_UNROLL for (int run = lane; run < runs; run += DEPTH * lanes) {
        uint4 x[DEPTH][ROWS], y[DEPTH];
        UNROLL for (int d = 0; d < DEPTH; d++) {
            const int at = MIN(run + d * lanes, runs - 1);
            UNROLL for (int i = 0; i < ROWS; i++) x[d][i] = from[i][at];
            y[d] = ((global const uint4 *)(b + p.b.offset))[at];
        }
        UNROLL for (int d = 0; d < DEPTH; d++) {
            real4 u[RUN / 4], v[RUN / 4];
            widen(v, y[d]);
            UNROLL for (int i = 0; i < ROWS; i++) {
                real sum = sums[i];
                widen(u, x[d][i]);
                UNROLL for (int n = 0; n < RUN / 4; n++)
                    sum = sum + u[n].x * v[n].x + u[n].y * v[n].y + u[n].z * v[n].z + u[n].w * v[n].w;
                sums[i] = run + d * lanes < runs ? sum : sums[i];
            }
        }
    }

    UNROLL for (int i = 0; i < ROWS; i++)
        ((local real *)shared)[((team * ROWS + i) << shift) + lane] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < ROWS * ITEMS / FIRST) {
        real4 sum = 0;
        UNROLL for (int n = 0; n < FIRST / 4; n++) sum += shared[item * FIRST / 4 + n];
        parts[item] = (sum.x + sum.y) + (sum.z + sum.w);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (stores) {
        real sum = 0;
        _Pragma("unroll 4") for (int n = 0; n < lanes / FIRST; n++)
            sum += parts[item * lanes / FIRST + n];
        STORE(activate(sum * e.alpha + first + second, e), AT(out, mine, 0) + p.out.offset);
    }
}
