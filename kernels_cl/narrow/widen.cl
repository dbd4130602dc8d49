// Widens narrow weights into a matrix with a row for each term. A work-item takes one word of four
// columns.

#include "types.h"
#include "narrow.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void widen(
    global const uint *restrict codes, global const stored *restrict scales,
    global const uchar *restrict zeros, global stored *restrict wide, const Layout w) {
    const uint columns = w.panels * PANEL, across = CEIL_DIV(columns, 4 * ITEMS);
    const uint group = get_group_id(0), word = group / across;
    const uint column = 4 * (group % across * ITEMS + get_local_id(0));
    if (column >= columns) return;
    const long block = COLUMN_START(column, w.blocks) + word / w.block_words * PANEL;
    const uint4 packed = *(global const uint4 *)(codes + COLUMN_START(column, w.words) + word * PANEL);
    const float4 scale = LOAD_ALIGNED4(scales + block);
    const float4 zero = convert_float4(*(global const uchar4 *)(zeros + block * w.has_zeros));
    UNROLL for (int j = 0; j < PER_WORD; j++)
        STORE_ALIGNED4((as_float4(RAISED(packed, j)) - (zero + BASE(j))) * scale,
                       wide + ((long)word * PER_WORD + j) * columns + column);
}
