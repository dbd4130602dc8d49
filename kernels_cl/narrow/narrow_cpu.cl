// A product with narrow weights on a CPU. Vectors run along the columns, so a block's scales are
// vectors too, and no lanes are summed. See cpu_task.h for tasks, and cpu_tile.h for tiles.
//
// Without DEPTH, each tile widens its weights in registers as it goes. With it, a task widens DEPTH
// terms of a tile's columns into private memory, and all of its rows share them. With HELD, it
// keeps them as integers, as it does its rows of `a`: see integers.h.

#include "types.h"
#include "out_of_line.h"
#include "vector.h"
#include "epilogue.h"
#include "../matmul/product.h"
#include "../matmul/cpu_task.h"
#include "../matmul/cpu_tile.h"
#include "narrow.h"

typedef JOIN(uint, WIDTH) words;
#define AS_VEC JOIN(as_float, WIDTH)
#define EACH_VECTOR UNROLL for (int v = 0; v < VECTORS; v++)
#define EACH_ROW UNROLL for (int i = 0; i < TILE_M; i++)
#define CHAINS (TILE_M == 1 ? 2 : 1)

#ifdef __clang__
typedef words loose_words __attribute__((aligned(4)));
typedef JOIN(uchar, WIDTH) loose_octets __attribute__((aligned(1)));
#define LOAD_WORDS(p) (*(global const loose_words *)(p))
#define CONVERTED(x, type) __builtin_convertvector(x, type)
#define LOAD_ZEROS(p) __builtin_convertvector(*(global const loose_octets *)(p), vec)
#else
#define LOAD_WORDS(p) JOIN(vload, WIDTH)(0, p)
#define convert_intv JOIN(convert_int, WIDTH)
#define convert_vec JOIN(convert_float, WIDTH)
#define CONVERTED(x, type) convert_##type(x)
#define LOAD_ZEROS(p) JOIN(convert_float, WIDTH)(JOIN(vload, WIDTH)(0, p))
#endif

// A vector that lies past the last panel repeats the first.
#define FIND_COLUMNS(column0)                                                                \
    long code_at[VECTORS], block_at[VECTORS];                                                \
    EACH_VECTOR {                                                                            \
        const int column = column0 + (column0 + v * WIDTH < w.panels * PANEL ? v * WIDTH : 0); \
        code_at[v] = COLUMN_START(column, w.words);                                          \
        block_at[v] = COLUMN_START(column, w.blocks);                                        \
    }
#define SCALE(v, block) LOAD_VEC(b + block_at[v] + (block) * PANEL)
#define ZERO(v, block) LOAD_ZEROS(zeros + (block_at[v] + (block) * PANEL) * w.has_zeros)

#define FINISH_TILE(sums, row0, column0)                                        \
    NO_UNROLL for (int i = 0; i < MIN(TILE_M, p.m - (row0)); i++)               \
        NO_UNROLL for (int j = 0; j < MIN(TILE_N, p.n - column0); j += WIDTH)   \
            FINISH((sums)[i * VECTORS + j / WIDTH], (row0) + i, column0 + j, p.n - column0 - j)

#if defined(HELD)

#include "integers.h"

OUT_OF_LINE void run_columns(NARROW_ARGUMENTS, const Task task, const int column0, const int *held,
                             const int *lows) {
    intv wide[DEPTH / TERMS][VECTORS], zero[VECTORS];
    vec sums[MAX_ROWS * VECTORS];
    FIND_COLUMNS(column0)
    EACH_VECTOR zero[v] = CONVERTED(ZERO(v, 0), intv);
    NO_UNROLL for (int k0 = 0; k0 < p.k; k0 += DEPTH) {
        const int lanes = MIN(DEPTH, p.k - k0) / TERMS;
        intv totals[VECTORS];
        EACH_VECTOR totals[v] = 0;
        NO_UNROLL for (int n = 0; n < lanes; n += 4 / TERMS) EACH_VECTOR {
            global const uint *from = codes + code_at[v] + (k0 + n * TERMS) / 4 * PANEL;
            PREFETCH(from + AHEAD * PANEL);
            const intv packed = JOIN(as_int, WIDTH)(LOAD_WORDS(from));
            UNROLL for (int j = 0; j < 4 / TERMS; j++) wide[n + j][v] = LESS_ZERO(packed, j, zero[v]);
            if (TERMS == 4) totals[v] += products_of((intv)(0x1010101), wide[n][v]);
        }
        NO_UNROLL for (int top = 0; top < task.rows; top += TILE_M) {
            const int *rows[TILE_M];
            intv tile[TILE_M][VECTORS];
            EACH_ROW rows[i] = held + (MIN(top + i, task.rows - 1) * p.k + k0) / TERMS;
            EACH_ROW EACH_VECTOR tile[i][v] = totals[v] * lows[MIN(top + i, task.rows - 1)];
            NO_UNROLL for (long n = 0; n < lanes; n++)
                EACH_ROW EACH_VECTOR tile[i][v] += products_of((intv)(rows[i][n]), wide[n][v]);
            EACH_ROW EACH_VECTOR {
                vec *sum = sums + (top + i) * VECTORS + v;
                *sum = CONVERTED(tile[i][v], vec) * SCALE(v, 0) + (k0 ? *sum : 0);
            }
        }
    }
    NO_UNROLL for (int top = 0; top < task.rows; top += TILE_M)
        FINISH_TILE(sums + top * VECTORS, task.row0 + top, column0);
}

#elif !defined(DEPTH)

OUT_OF_LINE void run_columns(NARROW_ARGUMENTS, const Task task, const int column0) {
    FIND_COLUMNS(column0)
    NO_UNROLL for (int row0 = task.row0; row0 < task.row0 + task.rows; row0 += TILE_M) {
        global const stored *rows[TILE_M];
        EACH_ROW rows[i] = a + (long)MIN(row0 + i, p.m - 1) * p.k;
        vec sums[TILE_M * VECTORS];
        EACH_ROW EACH_VECTOR sums[i * VECTORS + v] = 0;
        NO_UNROLL for (int block = 0, word = 0; block < w.blocks; block++) {
            vec part[CHAINS][TILE_M][VECTORS], bases[VECTORS][FIELDS];
            EACH_VECTOR {
                const vec zero = ZERO(v, block);
                PREFETCH(b + block_at[v] + (block + 8) * PANEL);
                UNROLL for (int j = 0; j < FIELDS; j++) bases[v][j] = zero + BASE(j);
                EACH_ROW UNROLL for (int c = 0; c < CHAINS; c++) part[c][i][v] = 0;
            }
            NO_UNROLL for (const int end = MIN(word + w.block_words, w.words); word < end; word++) {
                words packed[VECTORS];
                EACH_VECTOR {
                    PREFETCH(codes + code_at[v] + (word + AHEAD) * PANEL);
                    packed[v] = LOAD_WORDS(codes + code_at[v] + word * PANEL);
                }
                UNROLL for (int j = 0; j < PER_WORD; j++) EACH_VECTOR {
                    const vec y = AS_VEC(RAISED(packed[v], j)) - bases[v][j % FIELDS];
                    EACH_ROW part[j % CHAINS][i][v] += LOAD(rows[i] + (long)word * PER_WORD + j) * y;
                }
            }
            EACH_VECTOR EACH_ROW {
                const vec sum = CHAINS > 1 ? part[0][i][v] + part[CHAINS - 1][i][v] : part[0][i][v];
                sums[i * VECTORS + v] += sum * SCALE(v, block);
            }
        }
        vec results[TILE_M * VECTORS];
        EACH_ROW EACH_VECTOR results[i * VECTORS + v] = sums[i * VECTORS + v];
        FINISH_TILE(results, row0, column0);
    }
}

#else

OUT_OF_LINE void run_columns(NARROW_ARGUMENTS, const Task task, const int column0) {
    vec wide[DEPTH][VECTORS], sums[MAX_ROWS * VECTORS];
    FIND_COLUMNS(column0)
    NO_UNROLL for (int k0 = 0; k0 < p.k; k0 += DEPTH) {
        const int depth = MIN(DEPTH, p.k - k0), first = k0 / PER_WORD;
        NO_UNROLL for (int word = first; word < first + depth / PER_WORD;) {
            const int block = word / w.block_words;
            const int end = MIN((block + 1) * w.block_words, first + depth / PER_WORD);
            vec zero[VECTORS], scale[VECTORS];
            EACH_VECTOR zero[v] = ZERO(v, block), scale[v] = SCALE(v, block);
            NO_UNROLL for (; word < end; word++) EACH_VECTOR {
                PREFETCH(codes + code_at[v] + (word + AHEAD) * PANEL);
                const words packed = LOAD_WORDS(codes + code_at[v] + word * PANEL);
                UNROLL for (int j = 0; j < PER_WORD; j++)
                    wide[(word - first) * PER_WORD + j][v] =
                        (AS_VEC(RAISED(packed, j)) - (zero[v] + BASE(j))) * scale[v];
            }
        }
        NO_UNROLL for (int top = 0; top < task.rows; top += TILE_M) {
            global const stored *rows[TILE_M];
            EACH_ROW rows[i] = a + (long)MIN(task.row0 + top + i, p.m - 1) * p.k + k0;
            NEW_TILE(tile)
            _Pragma("unroll 2") for (long k = 0; k < depth; k++)
                ADD_TERM(tile, LOAD(rows[i] + k), private, (const real *)wide[k]);
            keep_tile(tile, sums + top * VECTORS, VECTORS, !k0);
        }
    }
    NO_UNROLL for (int top = 0; top < task.rows; top += TILE_M)
        FINISH_TILE(sums + top * VECTORS, task.row0 + top, column0);
}

#endif

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void narrow_cpu(NARROW_ARGUMENTS,
                                                                      const Blocking blocking) {
    SEEK_RESULTS(0, 0);
    FOR_EACH_TASK(index) {
        const Task task = task_of(index, p, blocking);
#ifdef HELD
        int8 held[HELD / TERMS / 8];
        int lows[MAX_ROWS];
        NO_UNROLL for (long i = 0; i < task.rows; i++)
            lows[i] = hold_row(a + (task.row0 + i) * p.k, p.k, (int *)held + i * p.k / TERMS);
#define AND_HELD , (const int *)held, lows
#else
#define AND_HELD
#endif
        NO_UNROLL for (int j = 0; j < task.columns; j += TILE_N)
            run_columns(a, b, bias, residual, out, partial, p, e, codes, zeros, w, task,
                        task.column0 + j AND_HELD);
    }
}
