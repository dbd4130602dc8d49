// Packs the weights for tensor.cl, as [group][slot][step][plane][output channel][chunk]. The terms
// of a slot are [row][column][channel], with zeros where the channels are padded.

#include "types.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"
#include "tensor_slots.h"
#include "tensor/lines.h"

typedef struct {
    global const element *filter;
    Windows w;
    Phase y, x;
} Source;

INLINE element element_at(const Source *source, int term) {
    const Windows w = source->w;
    uint rest = term;
    const int channel = take(&rest, CEIL_DIV(w.channels, RUN_TERMS) * RUN_TERMS);
    const int column = source->x.first_tap + take(&rest, source->x.taps) * w.x.tap_step;
    const int row = source->y.first_tap + rest * w.y.tap_step;
    if (channel >= w.channels || rest >= source->y.taps) return 0;
    return source->filter[channel * w.w_channel + row * w.x.taps + column];
}

#include "tensor/pack.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tensor_pack(
    CONV_ARGUMENTS, global uint4 *restrict packed, const int columns, const int slot_steps) {
    uint rest = get_global_id(0);
    const int quarter = take(&rest, 4), m = take(&rest, columns);
    packed += 8L * PLANES * columns * rest;
    const int step = take(&rest, slot_steps);
    Source source;
    source.x = taps_of_slot(w.x, take(&rest, SLOTS(w.x)));
    source.y = taps_of_slot(w.y, take(&rest, SLOTS(w.y)));
    if (rest >= p.inner_batches) return;
    if (m >= p.m) source.y.taps = 0;
    source.filter = (global const element *)a + PLANE(a, 0, (int)rest, m), source.w = w;
    pack_line(packed, columns, m, step, quarter, &source);
}
