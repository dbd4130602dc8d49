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

// How whole steps of `a` are loaded: one element, 16 bytes of a row, or two rows at a time.
enum { ELEMENTS, RUNS, PAIRS };

// `p.a` and `p.b` describe `a` and `b`, the latter in chunks.
typedef struct {
    int rows, columns, turned, loads;
} Sides;

// Tiles are visited in bands of this many rows, so that groups in flight share both operands.
#define BAND 8

// `words` is as loaded: by [block][chunk][row] for PAIRS, and by [row][chunk] otherwise. Sorting
// them before their step would mean waiting for them.
typedef struct {
    global const element *from[ROWS];
    long across;
    int terms, loads;
    bool paired;
    uint words[ROWS * 8];
} Reader;

INLINE void fetch(Reader *r) {
    const int loads = r->terms >= STEP_TERMS ? r->loads : ELEMENTS;
    r->paired = loads == PAIRS;
    if (loads == RUNS) {
        EACH(row, ROWS) EACH(run, 2) {
            const uint4 x = *(global const uint4 *)(r->from[row] + TERM_OF(4 * run, 0));
            uint *to = r->words + 8 * row + 4 * run;
            to[0] = x.x, to[1] = x.y, to[2] = x.z, to[3] = x.w;
        }
    } else if (loads == PAIRS) {
        EACH(block, BLOCKS) EACH(chunk, 8) {
            global const element *from = r->from[2 * block] + TERM_OF(chunk, 0) * r->across;
#ifdef FLOAT16
            const uint2 x =
                (uint2)(*(global const uint *)from, *(global const uint *)(from + r->across));
#else
            const uint2 x = *(global const uint2 *)from;
#endif
            r->words[16 * block + 2 * chunk] = x.x, r->words[16 * block + 2 * chunk + 1] = x.y;
        }
    } else {
        const int left = r->terms - TERM_OF(0, (int)get_local_id(0) % 4);
        EACH(row, ROWS) EACH(chunk, 8) {
            uint word = 0;
            EACH(i, PER_WORD) {
                const int term = TERM_OF(chunk, 0) + i;
                word |= (term < left ? (uint)r->from[row][term * r->across] : 0) << 16 * i;
            }
            r->words[8 * row + chunk] = word;
        }
    }
    EACH(row, ROWS) r->from[row] += STEP_TERMS * r->across;
    r->terms -= STEP_TERMS;
}

INLINE uint word_of(const Reader *r, const int row, const int chunk) {
    const uint *pair = r->words + row / 2 * 16 + 2 * chunk;
#ifdef FLOAT16
    const uint word =
        row % 2 ? pair[0] >> 16 | (pair[1] & 0xffff0000u) : (pair[0] & 0xffff) | pair[1] << 16;
#else
    const uint word = pair[row % 2];
#endif
    const uint unpaired = r->words[8 * row + chunk];
    return r->paired ? word : unpaired;
}

#include "tensor/loop.h"
#include "tensor/results.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tensor(PRODUCT_ARGUMENTS,
                                                                      const Sides s) {
    DECLARE_MEMORY(LOCAL_CHUNKS)
    const uint item = get_local_id(0), group = get_group_id(0);
    const uint tiles_m = CEIL_DIV(s.rows, TILE_M), tiles_n = CEIL_DIV(s.columns, TILE_N);
    const uint tile = group % (tiles_m * tiles_n), layer = group / (tiles_m * tiles_n);
    const int split = layer % p.splits, batch = layer / p.splits;
    const uint band = tile / (BAND * tiles_n), in_band = tile % (BAND * tiles_n);
    const uint band_rows = MIN(BAND, tiles_m - band * BAND);
    const int row0 = (band * BAND + in_band % band_rows) * TILE_M;
    const int column0 = in_band / band_rows * TILE_N, columns = tiles_n * TILE_N;
    const int k0 = split * p.split_k, terms = MIN(p.split_k, p.k - k0);

    a += START(a, batch);
    Reader reader;
    reader.across = p.a.across, reader.terms = terms, reader.loads = s.loads;
    EACH(i, ROWS) {
        const int row = row0 + ROW_OF(item, i);
        reader.from[i] =
            (global const element *)AT(a, row < s.rows ? row : row0, k0 + TERM_OF(0, item % 4));
    }
    global const uint4 *lines = (global const uint4 *)b + START(b, batch);
    lines += 8 * ((long)(k0 / STEP_TERMS) * PLANES * columns + column0);
    Sums sums;
    multiply_tile(&sums, &reader, lines, columns, CEIL_DIV(terms, STEP_TERMS), memory);

    SEEK_RESULTS(batch, split);
    const int passes = CEIL_DIV(MIN(TILE_N, s.columns - column0), PASS_N);
    int pass = 0;
    NO_UNROLL do {
        stash_pass(memory, &sums, pass, s.turned);
        barrier(CLK_LOCAL_MEM_FENCE);
        const int first = column0 + pass * PASS_N, top = s.turned ? first : row0;
        const Strip strip = strip_of(memory, s.turned, p.m - top);
        const int row = top + strip.first, column = (s.turned ? row0 : first) + strip.place;
        if (column < p.n && p.splits > 1) store_partial(strip, PARTIAL_AT(row, column), p.n);
        else if (column < p.n)
            finish_strip(strip, AT(bias, row, column), AT(residual, row, column),
                         AT(out, row, column), p, e);
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (++pass < passes);
}
