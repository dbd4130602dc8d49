// Attention on a CPU, with a running softmax over blocks of keys.
//
// A vector's lanes are queries, so scores and results are held transposed. Then a softmax needs no
// sum across lanes, and both products broadcast from rows of k and v. A task is up to TILES tiles
// of queries, which share each block that has been copied.

#include "types.h"
#include "vector.h"
#include "lanes.h"
#include "out_of_line.h"
#include "attention/attention.h"
#include "attention/cpu_weight.h"
#include "matmul/cpu_tile.h"

#define PITCH (MAX_WIDTH + 8 * WIDTH)

// Rows of `width` elements, which are padded with zeros to `pitch`, and in number to whole tiles.
INLINE void copy_block(global const stored *from, long down, long across, int rows, int width,
                       real *to, int pitch) {
    for (int j = 0; j < rows; j++, from += down, to += pitch) {
        int d = 0;
        if (across == 1)
            for (; d + WIDTH <= width; d += WIDTH) STORE_REALS(private, LOAD_VEC(from + d), to + d);
        NO_UNROLL for (; d < width; d++) to[d] = LOAD(from + d * across);
        NO_UNROLL for (; d < pitch; d++) to[d] = 0;
    }
    NO_UNROLL for (int i = 0; i < (TILE_M - rows % TILE_M) % TILE_M * pitch; i++) to[i] = 0;
}

// `at` is the place in the mask of the first of `rows` queries, and of the first key.
INLINE void apply_mask(vec scores[BLOCK][VECTORS], int count, global const uchar *mask, long at,
                       int rows, const Attention *p) {
    for (int j = 0; j < count; j++, at += p->mask.across) {
        real *row = (real *)scores[j];
        if (p->mask.down == 0 && !p->rounds) {
            const bool hides = p->masking == BOOLEAN && !mask[at];
            const real added = p->masking == ADDED ? LOAD((global const stored *)mask + at) : 0;
            UNROLL for (int i = 0; i < VECTORS; i++)
                scores[j][i] = hides ? (vec)(p->fill) : scores[j][i] + added;
        } else {
            for (int i = 0; i < rows; i++) row[i] = masked(row[i], mask, at + i * p->mask.down, *p);
        }
    }
}

INLINE bool are_finite(global const stored *from, long down, long across, int rows, int width) {
    Lanes zeros = {(vec)(0)};
    for (int j = 0; j < rows; j++, from += down)
        for (int d = 0; d < width; d += WIDTH)
            zeros.whole += 0 * gather(from + d * across, across, width - d);
    real zero = 0;
    for (int i = 0; i < WIDTH; i++) zero += zeros.lane[i];
    return zero == 0;
}

OUT_OF_LINE void task(ATTENTION_ARGUMENTS, long batch, int first, int count) {
    vec queries[TILES * MAX_WIDTH][VECTORS], sums[TILES * PITCH][VECTORS], scores[BLOCK][VECTORS];
    vec tops[TILES][VECTORS], totals[TILES][VECTORS];
    real keys[BLOCK * PITCH], values[BLOCK * PITCH];
    const int tiles = CEIL_DIV(count, TILE_N), outs = CEIL_DIV(p.out_width, TILE_M) * TILE_M;
    q += START(q, batch) + first * p.q.down, out += START(out, batch) + first * p.out.down;
    k += START(k, batch), v += START(v, batch);

    for (int t = 0; t < tiles; t++) {
        for (int i = 0; i < VECTORS; i++) {
            const int row = t * TILE_N + i * WIDTH;
            for (int d = 0; d < p.width; d += WIDTH) {
                vec square[WIDTH];
                UNROLL for (int r = 0; r < WIDTH; r++) {
                    const long at = MIN(row + r, count - 1) * p.q.down + d * p.q.across;
                    square[r] = gather(q + at, p.q.across, p.width - d) * p.scale;
                }
                transpose(square);
                for (int r = 0; r < MIN(WIDTH, p.width - d); r++)
                    queries[t * p.width + d + r][i] = square[r];
            }
            for (int d = 0; d < outs; d++) sums[t * outs + d][i] = 0;
            tops[t][i] = -INFINITY, totals[t][i] = 0;
        }
    }

    // Hidden keys are skipped only if they are finite. A weight of 0 doesn't hide the others.
    const int shown = KEYS_FOR(first), others = p.keys - shown;
    const bool skips =
        are_finite(v + shown * p.v.down, p.v.down, p.v.across, others, p.out_width) &&
        are_finite(k + shown * p.k.down, p.k.down, p.k.across, others * p.adds, p.width);
    const int all_keys = skips ? KEYS_FOR(first + count - 1) : p.keys;
    for (int key = 0; key < all_keys; key += BLOCK) {
        const int held = MIN(BLOCK, all_keys - key);
        copy_block(k + key * p.k.down, p.k.down, p.k.across, held, p.width, keys, p.width);
        copy_block(v + key * p.v.down, p.v.down, p.v.across, held, p.out_width, values, outs);
        for (int t = 0; t < tiles; t++) {
            const int query = first + t * TILE_N, rows = MIN(TILE_N, first + count - query);
            const int seen = skips ? MIN(held, KEYS_FOR(query + rows - 1) - key) : held;
            if (seen <= 0) continue;
            for (int j = 0; j < seen; j += TILE_M) {
                const real *a = keys + j * p.width, *b = (const real *)queries[t * p.width];
                NEW_TILE(tile)
                _Pragma("unroll 2") for (int d = 0; d < p.width; d++, a++, b += TILE_N)
                    ADD_TERM(tile, a[(long)i * p.width], private, b);
                UNROLL for (int r = 0; r < TILE_M; r++)
                    UNROLL for (int i = 0; i < VECTORS; i++) scores[j + r][i] = tile[r][i];
            }
            if (p.masking != NO_MASK) {
                const long at = START(mask, batch) + query * p.mask.down + key * p.mask.across;
                apply_mask(scores, seen, mask, at, rows, &p);
            }
            for (int j = KEYS_FOR(query) < key ? 0 : KEYS_FOR(query) - key; j < seen; j++) {
                const ivec blind = (ivec)(key + j - p.reach - query);
                UNROLL for (int i = 0; i < VECTORS; i++) {
                    const Naturals lanes = {lane_numbers()};
                    const ivec hidden = lanes.with_sign + i * WIDTH < blind;
                    const vec low = (p.adds ? scores[j][i] : (vec)(0)) - INFINITY;
                    scores[j][i] = hidden ? low : scores[j][i];
                }
            }

            vec top[VECTORS], fading[VECTORS], total[VECTORS];
            UNROLL for (int i = 0; i < VECTORS; i++) top[i] = tops[t][i], total[i] = 0;
            for (int j = 0; j < seen; j++)
                UNROLL for (int i = 0; i < VECTORS; i++)
                    top[i] = scores[j][i] > top[i] ? scores[j][i] : top[i];
            UNROLL for (int i = 0; i < VECTORS; i++) {
                const vec before = tops[t][i];
                tops[t][i] = top[i];
                top[i] = top[i] == (vec)(-INFINITY) ? (vec)(0) : top[i];
                fading[i] = weight_of(before - top[i]);
            }
            for (int j = 0; j < seen; j++)
                UNROLL for (int i = 0; i < VECTORS; i++)
                    total[i] += scores[j][i] = weight_of(scores[j][i] - top[i]);
            UNROLL for (int i = 0; i < VECTORS; i++)
                totals[t][i] = totals[t][i] * fading[i] + total[i];

            for (int d = 0; d < outs; d += TILE_M) {
                const real *a = values + d, *b = (const real *)scores;
                NEW_TILE(tile)
                _Pragma("unroll 2") for (int j = 0; j < seen; j++, a += outs, b += TILE_N)
                    ADD_TERM(tile, a[i], private, b);
                UNROLL for (int r = 0; r < TILE_M; r++) UNROLL for (int i = 0; i < VECTORS; i++)
                    sums[t * outs + d + r][i] = sums[t * outs + d + r][i] * fading[i] + tile[r][i];
            }
        }
    }

    for (int row = 0; row < count; row += WIDTH) {
        const int t = row / TILE_N, i = row % TILE_N / WIDTH;
        Lanes total = {totals[t][i]};
        for (int r = 0; r < WIDTH; r++) total.lane[r] = DIVISOR(total.lane[r]);
        for (int d = 0; d < p.out_width; d += WIDTH) {
            vec square[WIDTH];
            UNROLL for (int r = 0; r < WIDTH; r++)
                square[r] = sums[t * outs + MIN(d + r, outs - 1)][i] / total.whole;
            transpose(square);
            for (int r = 0; r < MIN(WIDTH, count - row); r++) {
                const long at = (row + r) * p.out.down + d * p.out.across;
                scatter(square[r], out + at, p.out.across, p.out_width - d);
            }
        }
        for (int r = 0; r < MIN(WIDTH, count - row); r++)
            if (IS_DROPPED(total.lane[r])) store_dropped(v, out + (row + r) * p.out.down, 0, 1, p);
    }
}

// The last queries come first, since a causal mask leaves them the most work.
kernel void cpu_tiled(ATTENTION_ARGUMENTS, int block) {
    const int blocks = CEIL_DIV(p.queries, block);
    for (long n = get_group_id(0); n < p.batches * blocks; n += get_num_groups(0)) {
        const int first = (blocks - 1 - n % blocks) * block;
        task(q, k, v, mask, out, p, n / blocks, first, MIN(block, p.queries - first));
    }
}
