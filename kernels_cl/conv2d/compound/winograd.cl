// The three transforms of Winograd's convolution on a GPU: see winograd.h. STAGE picks one.
//
// A plane of filters is [output channel][input channel], and one of inputs or of products is
// [channel][tile], with the tiles of all images in a row. A work-item takes one element of every
// plane, so that neighbours touch neighbours. `p` numbers the channels of all groups in a row.
//
// A work-group takes the filters of one output channel, or ACROSS tiles of DOWN channels, which are
// a slot. The peaks are [group][slot][peak][tile].

#include "types.h"
#include "lanes.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"
#include "winograd.h"
#include "winograd_guard.h"

#define DOWN (ITEMS / ACROSS)
#define ENTRY kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void winograd

#if STAGE == FILTERS

ENTRY(WINOGRAD_ARGUMENTS) {
    local real sums[ITEMS], greatests[ITEMS];
    const int item = get_local_id(0), m = get_group_id(0);
    real square[SIZE * SIZE], sum = 0, greatest = 0;
    for (int c = item; c < w.channels; c += ITEMS) {
        const int filter = m * w.channels + c;
        UNROLL for (int i = 0; i < 9; i++) {
            const real tap = square[i / 3 * SIZE + i % 3] = LOAD(a + p.a.offset + filter * 9 + i);
            sum += fabs(tap), greatest = GREATER(greatest, fabs(tap));
        }
        TRANSFORM(filter, square, 3, SIZE)
        UNROLL for (int i = 0; i < SIZE * SIZE; i++)
            transformed[i * planes.plane + filter] = square[i];
    }
    sums[item] = sum, greatests[item] = greatest;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0) {
        _Pragma("unroll 16") for (int i = 1; i < ITEMS; i++)
            sum += sums[i], greatest = GREATER(greatest, greatests[i]);
        store_norms(norms + m, sum, greatest, p);
    }
}

#else

// The greatest of one peak over the work-items of a tile. Each has put its own in `shared`.
INLINE real greatest_peak(local const real *shared, int k) {
    real peak = 0;
    UNROLL for (int i = 0; i < DOWN; i++)
        peak = fmax(peak, shared[k * ITEMS + i * ACROSS + get_local_id(0) % ACROSS]);
    return peak;
}

ENTRY(WINOGRAD_ARGUMENTS) {
    local real shared[PEAKS * (ITEMS + ACROSS)];
    const int channels = STAGE == INPUTS ? w.channels : p.m / planes.groups;
    const int slots = CEIL_DIV(w.channels, DOWN), member = get_local_id(0) / ACROSS;
    uint group = get_group_id(0);
    const int tile0 = take(&group, CEIL_DIV(planes.pitch, ACROSS)) * ACROSS;
    const int tile = tile0 + get_local_id(0) % ACROSS;
    const int slot = take(&group, CEIL_DIV(channels, DOWN));
    const int channel = group * channels + slot * DOWN + member;
    uint image = tile;
    const int column0 = take(&image, TILES_X) * TILE, row0 = take(&image, TILES_Y) * TILE;
    const bool stored_tile = tile < planes.pitch && slot * DOWN + member < channels;
    const bool exists = stored_tile && image < w.images;
    const int y0 = exists ? row0 - w.y.pad : NOWHERE, x0 = column0 - w.x.pad;
    transformed += (long)channel * planes.pitch + tile;
    peaks += (long)group * slots * PEAKS * planes.pitch + tile;
    real square[SIZE * SIZE], own[PEAKS] = {0};

#if STAGE == INPUTS
    const uint plane = PLANE(b, image, 0, channel);
    UNROLL for (int i = 0; i < SIZE; i++) {
        UNROLL for (int j = 0; j < SIZE; j++) {
            const bool inside = INSIDE(w.y, y0 + i) & INSIDE(w.x, x0 + j);
            square[i * SIZE + j] = inside ? LOAD(b + (plane + INPUT_AT(y0 + i, x0 + j))) : 0;
        }
    }
    raise_peaks(own, square);
    UNROLL for (int k = 0; k < PEAKS; k++) shared[k * ITEMS + get_local_id(0)] = own[k];
    TRANSFORM(input, square, SIZE, SIZE)
    if (stored_tile)
        UNROLL for (int i = 0; i < SIZE * SIZE; i++) transformed[i * planes.plane] = square[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = member; k < PEAKS && tile < planes.pitch; k += DOWN)
        peaks[(long)(slot * PEAKS + k) * planes.pitch] = greatest_peak(shared, k);
#else
    _Pragma("unroll 4") for (int i = member; i < slots && image < w.images; i += DOWN)
        UNROLL for (int k = 0; k < PEAKS; k++)
            own[k] = fmax(own[k], peaks[(long)(i * PEAKS + k) * planes.pitch]);
    UNROLL for (int k = 0; k < PEAKS; k++) shared[k * ITEMS + get_local_id(0)] = own[k];
    barrier(CLK_LOCAL_MEM_FENCE);
    local real *greatest = shared + PEAKS * ITEMS + get_local_id(0) % ACROSS;
    for (int k = member; k < PEAKS; k += DOWN) greatest[k * ACROSS] = greatest_peak(shared, k);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!exists) return;

    UNROLL for (int i = 0; i < SIZE * SIZE; i++) square[i] = transformed[i * planes.plane];
    const real sum = norms[channel], spread = norms[p.m + channel], size = size_of(square);
    TRANSFORM(output, square, SIZE, TILE)
    UNROLL for (int k = 0; k < PEAKS; k++) own[k] = greatest[k * ACROSS];
    const real least = least_peak(own, row0, column0, w);
    const int n = image, m = channel, bottom = MIN(row0 + TILE, w.y.out);
    if (at_risk(size, sum, spread, least, own[PEAKS - 1], w.channels)) {
        NO_UNROLL for (int row = row0; row < bottom; row++) {
            sum_directly(square, 1, a + p.a.offset + m * p.k, 1,
                         b + PLANE(b, n, 0, (int)group * w.channels), row - w.y.pad, x0, p, w);
            NO_UNROLL for (int column = column0; column < MIN(column0 + TILE, w.x.out); column++) {
                FINISH_PIXEL(square[0], n, 0, m, row * w.x.out + column);
                UNROLL for (int j = 1; j < TILE; j++) square[j - 1] = square[j];
            }
        }
        return;
    }
    // The rows move up, so that the epilogue is compiled once for each column.
    NO_UNROLL for (int row = row0; row < bottom; row++) {
        const int pixel = row * w.x.out + column0;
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

#endif
