// The second launch of split.cl, with a work-group for each query.

#include "types.h"
#include "attention/attention.h"
#include "attention/parts.h"

__attribute__((reqd_work_group_size(ITEMS, 1, 1))) kernel void merge(
    ATTENTION_ARGUMENTS, global const real *partial, const int splits) {
    const uint group = get_group_id(0), batch = group / p.queries;
    const int pitch = p.out_width + 2;
    partial += (long)group * splits * pitch;
    out += START(out, batch) + group % p.queries * p.out.down;
    for (int d = get_local_id(0); d < p.out_width; d += ITEMS) {
        MERGE(partial, splits, pitch, d)
        finish(sum, total, v + START(v, batch), out, d, p);
    }
}
