// ROWS rows times narrow weights, on a GPU. Memory sets the pace, so each word goes straight to a
// register, and is widened there.
//
// A work-group has a team for each of its panels. Each member takes four columns, and every SEATS-th
// step of terms, so that the team reads one run of memory. It loads DEPTH steps at a time. At the
// end the sums meet in local memory.

#include "types.h"
#include "epilogue.h"
#include "../matmul/product.h"
#include "narrow.h"

#define TEAM (4 * SEATS)
#define COLUMNS (ITEMS / TEAM * PANEL)
#define STEP_WORDS (STEP / PER_WORD)
#define STRIDE (SEATS * STEP_WORDS)
#define EACH_ROW UNROLL for (int i = 0; i < ROWS; i++)

// A step of terms from `a` on, in rows of which `left` exist.
INLINE void multiply(float4 *parts, const uint4 *packed, float4 zero, global const stored *a, int left,
                     const Product p) {
    // An instruction has room for one constant. The exponents come from a sum that rounds to them,
    // so they stay in registers, and raising a code takes one instruction.
    uint exponents[FIELDS];
    UNROLL for (int j = 0; j < FIELDS; j++) exponents[j] = as_uint(BASE(j) + zero.x * 0x1p-40f);
    EACH_ROW parts[i] = 0;
    UNROLL for (int t = 0; t < STEP; t += 4) {
        float4 y[4];
        UNROLL for (int j = t % PER_WORD; j < t % PER_WORD + 4; j++)
            y[j % 4] = as_float4(CODE(packed[t / PER_WORD], j) | exponents[j % FIELDS]) -
                       (zero + BASE(j));
        EACH_ROW {
            const float4 x = LOAD_ALIGNED4(a + (i < left ? (long)i * p.k : 0) + t);
            parts[i] = parts[i] + x.x * y[0] + x.y * y[1] + x.z * y[2] + x.w * y[3];
        }
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void narrow_gpu(NARROW_ARGUMENTS) {
    local float4 shared[ROWS][ITEMS];
    const uint item = get_local_id(0), group = get_group_id(0), tiles = CEIL_DIV(p.m, ROWS);
    const int row0 = group % tiles * ROWS, column0 = group / tiles * COLUMNS;
    const uint member = item % TEAM;
    const int column = MIN(column0 / PANEL + (int)item / TEAM, w.panels - 1) * PANEL + item % 4 * 4;
    codes += COLUMN_START(column, w.words);
    zeros += COLUMN_START(column, w.blocks) * w.has_zeros;
    b += COLUMN_START(column, w.blocks);
    a += (long)row0 * p.k;

    float4 sums[ROWS];
    EACH_ROW sums[i] = 0;
    NO_UNROLL for (uint first = member / 4 * STEP_WORDS; first < w.words; first += DEPTH * STRIDE) {
        uint4 packed[DEPTH][STEP_WORDS];
        float4 scales[DEPTH];
        uchar4 offsets[DEPTH];
        UNROLL for (int d = 0; d < DEPTH; d++) {
            const uint word = MIN(first + d * STRIDE, (uint)w.words - STEP_WORDS);
            const uint block = word / w.block_words * PANEL;
            UNROLL for (int s = 0; s < STEP_WORDS; s++)
                packed[d][s] = *(global const uint4 *)(codes + (word + s) * PANEL);
            scales[d] = LOAD_ALIGNED4(b + block);
            offsets[d] = *(global const uchar4 *)(zeros + block * w.has_zeros);
        }
        UNROLL for (int d = 0; d < DEPTH; d++) {
            const uint word = MIN(first + d * STRIDE, (uint)w.words - STEP_WORDS);
            float4 parts[ROWS];
            multiply(parts, packed[d], convert_float4(offsets[d]), a + word * PER_WORD, p.m - row0, p);
            EACH_ROW sums[i] = word == first + d * STRIDE ? sums[i] + parts[i] * scales[d] : sums[i];
        }
    }

    EACH_ROW shared[i][item] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    // Each work-item adds up four seats first.
    EACH_ROW {
        local float *own = (local float *)(shared[i] + item - member) + member;
        *own = (own[0] + own[TEAM]) + (own[2 * TEAM] + own[3 * TEAM]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    SEEK_RESULTS(0, 0);
    NO_UNROLL for (uint at = item; at < ROWS * COLUMNS; at += ITEMS) {
        const int i = at / COLUMNS, j = at % COLUMNS;
        float sum = 0;
        UNROLL for (int seat = 0; seat < SEATS / 4; seat++)
            sum += ((local const float *)(shared[i] + j / PANEL * TEAM))[seat * PANEL + j % PANEL];
        if (row0 + i < p.m && column0 + j < p.n) FINISH(sum, row0 + i, column0 + j);
    }
}
