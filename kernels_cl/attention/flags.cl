// Writes the flags of blocks.h, with a work-group for each. `p` counts only batches that differ.

#include "types.h"
#include "attention/attention.h"
#include "attention/blocks.h"
#include "attention/flagging.h"

__attribute__((reqd_work_group_size(ITEMS, 1, 1))) kernel void flags(
    global const stored *k, global const stored *v, global uchar *found, const Attention p) {
    const uint group = get_group_id(0), blocks = CEIL_DIV(p.keys, KEYS), batch = group / blocks;
    flag_block(k + START(k, batch), v + START(v, batch), found + group, group % blocks, p);
}
