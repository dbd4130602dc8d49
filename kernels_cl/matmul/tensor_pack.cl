// Packs B for tensor.cl, with zeros past its last column and term. A matrix that several products
// share is packed once: `p` counts only those that differ.

#include "types.h"
#include "epilogue.h"
#include "product.h"
#include "tensor/lines.h"

typedef struct {
    global const element *column;
    long down;
    int terms;
} Source;

INLINE element element_at(const Source *source, int term) {
    return term < source->terms ? source->column[term * source->down] : 0;
}

#include "tensor/pack.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tensor_pack(
    global const element *restrict b, global uint4 *restrict packed, const Product p,
    const int columns) {
    const uint item = get_global_id(0), steps = CEIL_DIV(p.k, STEP_TERMS);
    const uint column = item / 4 % columns, layer = item / 4 / columns;
    const int batch = layer / steps;
    if (batch >= p.batches) return;
    b += START(b, batch);
    const Source source = {AT(b, 0, column), p.b.down, column < p.n ? p.k : 0};
    pack_line(packed + 8L * PLANES * columns * layer, columns, column, layer % steps, item % 4,
              &source);
}
