// Implicit GEMM on tensor cores, with pixels for rows and output channels for columns. The pixels
// of a phase run on through all images. `a` is what tensor_pack.cl made of the weights.
//
// Terms are ordered by tap and then by channel, so each of a lane's two runs of terms has one tap.
// Without RAGGED, the channels come in whole steps: both runs share their tap and its test of the
// bounds. With it, they are padded only to whole runs, and each run keeps its own place.

#include "types.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"
#include "places.h"
#include "tensor_slots.h"
#include "tensor/lines.h"
#include "tensor/ptx.h"
#include "tensor/step.h"
#include "tensor/feed.h"

#define PLACES (RAGGED ? 2 : 1)

typedef struct {
    global const element *x;
    Windows w;
    // `sizes` has the padded channels and the phase's taps, and `step` is STEP_TERMS in that radix.
    Place sizes, step, next[PLACES];
    uint down, corner[ROWS];
    int k0, y0[ROWS], x0[ROWS];
    element terms[ROWS][2][RUN_TERMS];
} Reader;

INLINE void fetch(Reader *r) {
    const Windows w = r->w;
    EACH(run, 2) {
        const Place place = r->next[run % PLACES];
        const int down = place.row * w.y.reach, across = place.column * w.x.reach;
        const int channel = place.channel + (RAGGED ? 0 : TERM_OF(4 * run, 0));
        const uint tap = channel * r->down + INPUT_AT(down, across);
        const int left = place.row < r->sizes.row ? w.channels - channel : 0;
        EACH(row, ROWS) {
            const bool inside = INSIDE(w.y, r->y0[row] + down) & INSIDE(w.x, r->x0[row] + across);
            EACH(i, RUN_TERMS) {
                const bool exists = inside & (!RAGGED || i < left);
                r->terms[row][run][i] = exists ? r->x[r->corner[row] + tap + i * r->down] : 0;
            }
        }
    }
    EACH(i, PLACES) advance(&r->next[i], r->step, r->sizes);
}

INLINE uint word_of(const Reader *r, const int row, const int chunk) {
    const element *terms = r->terms[row][chunk / 4] + chunk % 4 * PER_WORD;
    return PER_WORD == 1 ? terms[0] : terms[0] | (uint)terms[PER_WORD - 1] << 16;
}

INLINE float factor_of(const Reader *r, const int row, int term) {
    const Windows w = r->w;
    const Place place = place_of(r->k0 + term, r->sizes);
    const int down = place.row * w.y.reach, across = place.column * w.x.reach;
    const bool exists = place.row < r->sizes.row && place.channel < w.channels &&
                        INSIDE(w.y, r->y0[row] + down) && INSIDE(w.x, r->x0[row] + across);
    const uint at = r->corner[row] + place.channel * r->down + INPUT_AT(down, across);
    return exists ? as_float((uint)r->x[at]) : 0;
}

#include "tensor/loop.h"
#include "tensor/results.h"
#include "tensor/stash.h"
#include "tensor/join.h"

// `slot_steps` is the room that each set of taps has among the packed weights.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tensor(
    CONV_ARGUMENTS, global ulong *counts, const int slot_steps) {
    DECLARE_MEMORY(LOCAL_CHUNKS)
    // Groups that read the same inputs or write the same rows follow each other.
    const uint item = get_local_id(0), pixels = w.images * w.y.phase_outputs * w.x.phase_outputs;
    const int columns = CEIL_DIV(p.m, TILE_N) * TILE_N;
    uint rest = get_group_id(0);
    const int m0 = take(&rest, columns / TILE_N) * TILE_N;
    const Phase x = phase_of(w.x, take(&rest, w.x.phases));
    const Phase y = phase_of(w.y, take(&rest, w.y.phases));
    const uint pixel0 = take(&rest, CEIL_DIV(pixels, TILE_M)) * TILE_M;
    const int split = take(&rest, p.splits), group = rest, k0 = split * p.split_k;
    const uint tiles = columns / TILE_N * w.x.phases * w.y.phases * CEIL_DIV(pixels, TILE_M);
    const uint tile = get_group_id(0) - (group * (p.splits - 1) + split) * tiles;

    const Place sizes = {CEIL_DIV(w.channels, RUN_TERMS) * RUN_TERMS, x.taps, x.taps ? y.taps : 0};
    const int slot = (group * SLOTS(w.y) + SLOT(w.y, y)) * SLOTS(w.x) + SLOT(w.x, x);
    global const uint4 *lines = (global const uint4 *)a;
    lines += 8 * ((long)(slot * slot_steps + k0 / STEP_TERMS) * PLANES * columns + m0);
    const int terms = MIN(p.split_k, sizes.channel * x.taps * y.taps - k0);
    Feed feed = open_feed(lines, columns, CEIL_DIV(terms, STEP_TERMS), memory, signals);
    open_count(counts, tile);

    Reader reader;
    reader.x = (global const element *)b, reader.w = w, reader.down = p.b.down;
    reader.k0 = k0, reader.sizes = sizes, reader.step = place_of(STEP_TERMS, sizes);
    EACH(run, PLACES) reader.next[run] = place_of(k0 + TERM_OF(4 * run, item % 4), sizes);
    EACH(row, ROWS) {
        const Spot spot = spot_of(pixel0 + ROW_OF(item, row), y, x, w);
        reader.corner[row] = PLANE(b, spot.image, group, 0) + INPUT_AT(spot.y0, spot.x0);
        reader.y0[row] = spot.y0, reader.x0[row] = spot.x0;
    }
    Sums sums;
    clear(&sums);
    multiply_tile(&sums, &reader, &feed);
    stash(memory, &sums, true, &reader, &feed);
    const Fours own = fours_of(memory, true);
    if (counts && !joined(own, partial, counts, tile, split, p.splits, &arrivals)) return;

    const Spot spot = spot_of(pixel0 + item % TILE_M, y, x, w);
    if (!spot.exists) return;
    const Strip strip = strip_of(memory, true, p.m - m0);
    const int m = m0 + strip.first;
    if (p.splits > 1 && !counts)
        store_partial(strip, partial + PARTIAL_PLANE(split, spot.image, group, m) + spot.pixel,
                      p.n);
    else
        finish_strip(strip, RESULT(bias, spot.image, group, m, spot.pixel),
                     RESULT(residual, spot.image, group, m, spot.pixel),
                     RESULT(out, spot.image, group, m, spot.pixel), p, e);
}
