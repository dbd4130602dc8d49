// The three transforms of Winograd's convolution on a GPU: see winograd.h. STAGE picks one.
//
// A plane of filters is [output channel][input channel], and one of inputs or of products is
// [channel][tile], with the tiles of all images in a row. A work-item takes one element of every
// plane, so that neighbours touch neighbours. `p` numbers the channels of all groups in a row.

#include "types.h"
#include "lanes.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "windows.h"
#include "winograd.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void winograd(WINOGRAD_ARGUMENTS) {
    uint channel = get_global_id(0);
    if (channel >= planes.tasks) return;
    transformed += channel;
    real square[SIZE * SIZE];

#if STAGE == FILTERS
    global const stored *filter = a + p.a.offset + channel * 9;
    UNROLL for (int i = 0; i < 9; i++) square[i / 3 * SIZE + i % 3] = LOAD(filter + i);
    TRANSFORM(filter, square, 3, SIZE)
#else
    uint image = take(&channel, planes.pitch);
    const int column0 = take(&image, TILES_X) * TILE, row0 = take(&image, TILES_Y) * TILE;
#endif

#if STAGE == INPUTS
    const int y0 = image < w.images ? row0 - w.y.pad : NOWHERE, x0 = column0 - w.x.pad;
    const uint plane = PLANE(b, image, 0, channel);
    UNROLL for (int i = 0; i < SIZE; i++) {
        UNROLL for (int j = 0; j < SIZE; j++) {
            const bool inside = INSIDE(w.y, y0 + i) & INSIDE(w.x, x0 + j);
            square[i * SIZE + j] = inside ? LOAD(b + (plane + INPUT_AT(y0 + i, x0 + j))) : 0;
        }
    }
    TRANSFORM(input, square, SIZE, SIZE)
#endif

#if STAGE != OUTPUTS
    UNROLL for (int i = 0; i < SIZE * SIZE; i++) transformed[i * planes.plane] = square[i];
#else
    if (image >= w.images) return;
    UNROLL for (int i = 0; i < SIZE * SIZE; i++) square[i] = transformed[i * planes.plane];
    TRANSFORM(output, square, SIZE, TILE)
    // The rows move up, so that the epilogue is compiled once for each column.
    NO_UNROLL for (int row = row0; row < MIN(row0 + TILE, w.y.out); row++) {
        const int pixel = row * w.x.out + column0, n = image, m = channel;
        UNROLL for (int j = 0; j < TILE; j++)
            if (column0 + j < w.x.out) square[j] = THROUGH_EPILOGUE(square[j], n, 0, m, pixel + j);
        if (TILE == 4 && p.out_aligned && w.x.out % 4 == 0) {
            STORE_ALIGNED4((real4)(square[0], square[1], square[2], square[3]),
                           RESULT(out, n, 0, m, pixel));
        } else {
            UNROLL for (int j = 0; j < TILE; j++)
                if (column0 + j < w.x.out) STORE(square[j], RESULT(out, n, 0, m, pixel + j));
        }
        UNROLL for (int i = SIZE; i < TILE * SIZE; i++) square[i - SIZE] = square[i];
    }
#endif
}
