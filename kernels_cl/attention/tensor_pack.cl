// Packs a block of keys and values in the order of order.h, with zeros past their edges, and flags
// it as blocks.h describes. `p` counts only batches that differ.

#include "types.h"
#include "tensor/lines.h"
#include "attention/attention.h"
#include "attention/blocks.h"
#include "attention/flagging.h"
#include "attention/order.h"

typedef struct {
    global const element *line;
    long stride;
    int terms;
} Source;

INLINE element element_at(const Source *source, int term) {
    return term < source->terms ? source->line[term * source->stride] : 0;
}

#include "tensor/pack.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tensor_pack(
    global const stored *restrict k, global const stored *restrict v, global uchar *flags,
    const Attention p, global uint4 *restrict lines) {
    const uint group = get_group_id(0), blocks = CEIL_DIV(p.keys, KEYS), batch = group / blocks;
    const int line = get_local_id(0) / 4, quarter = get_local_id(0) % 4;
    const int first = group % blocks * KEYS, key = first + LINE_HOLDS(line);
    k += START(k, batch), v += START(v, batch), lines += (long)group * BLOCK_CHUNKS;

    const Source keys = {(global const element *)k + key * p.k.down, p.k.across,
                         key < p.keys ? p.width : 0};
    UNROLL for (int step = 0; step < STEPS; step++, lines += PLANES * 8 * 64)
        pack_line(lines, 64, line, step, quarter, &keys);
    UNROLL for (int stage = 0; stage < STEPS; stage++, lines += PLANES * 8 * 64) {
        const int d = stage % (WIDTH / 64) * 64 + LINE_HOLDS(line);
        const Source values = {(global const element *)v + first * p.v.down + d * p.v.across,
                               p.v.down, d < p.out_width ? p.keys - first : 0};
        pack_line(lines, 64, line, stage / (WIDTH / 64), quarter, &values);
    }
    if (flags) flag_block(k, v, flags + group, group % blocks, p);
}
