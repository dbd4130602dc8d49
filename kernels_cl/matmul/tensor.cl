// A matrix product on tensor cores: see tensor/lines.h for the operands and tensor/loop.h.
//
// `a` is read where it lies, and `b` is what tensor_pack.cl made. `p` describes the result, which
// is their product, or its transpose if `turned`. Rows past the edge reread the tile's first.

#include "types.h"
#include "epilogue.h"
#include "product.h"
#include "tensor/lines.h"
#include "tensor/ptx.h"
#include "tensor/step.h"
#include "tensor/feed.h"

// How `a` is loaded: one element, 16 bytes of a row, or two rows at a time.
enum { ELEMENTS, RUNS, PAIRS };

// `p.a` and `p.b` describe `a` and `b`, the latter in chunks.
typedef struct {
    int rows, columns, turned, loads;
} Sides;

// `words` is as loaded: by [block][chunk][row] for PAIRS, and by [row][chunk] otherwise. `left`
// counts the terms from this lane's next one on.
typedef struct {
    global const element *from[ROWS];
    long across;
    int terms, left, loads;
    uint words[ROWS * 8];
} Reader;

// The widest tiles end a step sooner than memory answers, so they call a later one into the cache.
// Pairs of float16 are too short for that to pay.
#define AHEAD (3 * STEP_TERMS)

INLINE void fetch(Reader *r) {
    const uint lane = get_local_id(0) % 32;
    if (TILE_N == 256 && r->left > AHEAD + STEP_TERMS) {
        if (r->loads == RUNS && lane % 4 < 2) PREFETCH((lane % 2 ? r->from[1] : *r->from) + AHEAD);
        if (r->loads == PAIRS && PER_WORD == 1)
            PREFETCH(*r->from + (AHEAD + TERM_OF(lane / 4, 0)) * r->across);
    }
    if (r->loads == RUNS) {
        EACH(row, ROWS) EACH(run, 2) {
            const int term = TERM_OF(4 * run, 0);
            uint4 x = (uint4)(0, 0, 0, 0);
            if (term < r->left) x = *(global const uint4 *)(r->from[row] + term);
            uint *to = r->words + 8 * row + 4 * run;
            to[0] = x.x, to[1] = x.y, to[2] = x.z, to[3] = x.w;
        }
    } else if (r->loads == PAIRS) {
        EACH(block, BLOCKS) EACH(chunk, 8) {
            const int term = TERM_OF(chunk, 0);
            global const element *from = r->from[2 * block] + term * r->across;
            uint2 x = (uint2)(0, 0);
#ifdef FLOAT16
            if (term < r->left) x.x = *(global const uint *)from;
            if (term + 1 < r->left) x.y = *(global const uint *)(from + r->across);
#else
            if (term < r->left) x = *(global const uint2 *)from;
#endif
            r->words[16 * block + 2 * chunk] = x.x, r->words[16 * block + 2 * chunk + 1] = x.y;
        }
    } else {
        EACH(row, ROWS) EACH(chunk, 8) {
            uint word = 0;
            EACH(i, PER_WORD) {
                const int term = TERM_OF(chunk, 0) + i;
                word |= (term < r->left ? (uint)r->from[row][term * r->across] : 0) << 16 * i;
            }
            r->words[8 * row + chunk] = word;
        }
    }
    EACH(row, ROWS) r->from[row] += STEP_TERMS * (r->loads == RUNS ? 1 : r->across);
    r->left -= STEP_TERMS;
}

INLINE uint word_of(const Reader *r, const int row, const int chunk) {
    if (r->loads != PAIRS) return r->words[8 * row + chunk];
    const uint *pair = r->words + row / 2 * 16 + 2 * chunk;
#ifdef FLOAT16
    return row % 2 ? pair[0] >> 16 | (pair[1] & 0xffff0000u) : (pair[0] & 0xffff) | pair[1] << 16;
#else
    return pair[row % 2];
#endif
}

INLINE float factor_of(const Reader *r, const int row, int term) {
    const long at = (term - r->terms + r->left) * r->across;
    return term < r->terms ? as_float((uint)r->from[row][at]) : 0;
}

#include "tensor/loop.h"
#include "tensor/results.h"
#include "tensor/stash.h"
#include "tensor/join.h"
#include "tensor_tile.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tensor(
    PRODUCT_ARGUMENTS, global ulong *counts, const Sides s) {
    DECLARE_MEMORY(LOCAL_CHUNKS)
    const uint item = get_local_id(0);
    const Tile t = tile_of(s.rows, s.columns, p);
    const int columns = CEIL_DIV(s.columns, TILE_N) * TILE_N;

    global const uint4 *lines = (global const uint4 *)b + START(b, t.batch);
    lines += 8 * ((long)(t.k0 / STEP_TERMS) * PLANES * columns + t.column);
    Feed feed = open_feed(lines, columns, CEIL_DIV(t.terms, STEP_TERMS), memory, signals);
    open_count(counts, t.number);

    a += START(a, t.batch);
    const int first = TERM_OF(0, item % 4);
    Reader reader;
    reader.across = p.a.across, reader.terms = t.terms, reader.left = t.terms - first;
    EACH(i, ROWS) {
        const int row = t.row + ROW_OF(item, i);
        reader.from[i] = (global const element *)AT(a, row < s.rows ? row : t.row, t.k0 + first);
    }
    Sums sums;
    clear(&sums);
    // Each way has its own loop. Where their loads meet in one, registers are copied, which waits.
    if (s.loads == RUNS) reader.loads = RUNS, multiply_tile(&sums, &reader, &feed);
    else if (s.loads == PAIRS) reader.loads = PAIRS, multiply_tile(&sums, &reader, &feed);
    else reader.loads = ELEMENTS, multiply_tile(&sums, &reader, &feed);
    stash(memory, &sums, s.turned, &reader, &feed);
    deliver(a, b, bias, residual, out, partial, p, e, counts, t, s.turned, memory, &arrivals);
}
