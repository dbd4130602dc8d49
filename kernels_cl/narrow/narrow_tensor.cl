// A row of 16-bit floats times 4-bit weights, on tensor cores. Widening bounds narrow_gpu.cl, and
// here each instruction widens two weights.
//
// A work-group takes tiles of panels in turn, and `warps` warps share a panel. Each takes runs of
// RUN pieces of 32 terms. It keeps the loads of DEPTH runs under way, also from tile to tile.
//
// Lane 4 g + t loads word t of every second piece, from piece g / 4 on, for the four columns from
// g % 4 * 4. The row's piece g is column g of the other factor, and is 0 while other pieces have
// their turn. So the sums of a piece stay apart until they meet its scales.

#include "types.h"
#include "epilogue.h"
#include "../matmul/product.h"
#include "narrow.h"
#include "pairs.h"

#define EACH(index, count) UNROLL for (int index = 0; index < (count); index++)
#define RUN 8
#define PIECE_WORDS 4
#define BOTH(bits) (0x10001u * (bits))

// As in narrow.h, a code becomes digits of a float. float16 has room for two places of it.
#ifdef BFLOAT16
#define PLACES 1
#define ONE 0x3f80
#define RAISING(place) 0x4300
#else
#define PLACES 2
#define ONE 0x3c00
#define RAISING(place) (0x6400 - 0x1000 * (place))
#endif
// RAISING(0) less RAISING(1), as floats.
#define BETWEEN 0x6380

INLINE void add_run(float *sums, const uint4 *packed, const uint *offsets, uint2 halves, uint4 x,
                    bool is_new, uint g) {
    // A mask takes terms j and j + 4 from a word of codes.
    const uint pairs[4] = {bytes_of(x.x, x.z, 0x5410), bytes_of(x.x, x.z, 0x7632),
                           bytes_of(x.y, x.w, 0x5410), bytes_of(x.y, x.w, 0x7632)};
    float products[8] = {0, 0, 0, 0, 0, 0, 0, 0};
    EACH(n, 4) {
        const uint words[4] = {packed[n].x, packed[n].y, packed[n].z, packed[n].w};
        uint other[4], wide[2][8];
        EACH(j, 4) other[j] = is_new && g / 2 == n ? pairs[j] : 0;
        EACH(c, 4) {
            uint less[2] = {bytes_of(offsets[n], RAISING(0) | 0x8000, 0x5050 + 0x101 * c), 0};
            less[1] = fma_of_pairs(less[0], BOTH(ONE), BOTH(BETWEEN));
            EACH(j, 4) {
                const uint place = j % PLACES, word = words[c] >> 4 * (j - place);
                const uint raised = masked_into(word, BOTH(15 << 4 * place), BOTH(RAISING(place)));
                wide[c / 2][2 * j + c % 2] = fma_of_pairs(raised, BOTH(ONE), less[place]);
            }
        }
        EACH(h, 2) EACH(j, 2) multiply_pairs(products + 4 * h, wide[h] + 4 * j, other + 2 * j);
    }
    const float4 wide = from_halves(halves);
    const float scales[4] = {wide.x, wide.y, wide.z, wide.w};
    EACH(c, 4) sums[c] += (g / 4 ? products[2 * c + 1] : products[2 * c]) * scales[c];
}

// A run that would pass the end of the terms ends there, and a panel past the last repeats that.
#define FIRST_OF(piece) MIN(piece, pieces - RUN)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void narrow_tensor(
    NARROW_ARGUMENTS, const uint warp_bits, const uint block_bits, const uint groups) {
    SHARED float shared[4 * ITEMS], parts[ITEMS];
    const uint item = get_local_id(0), g = item / 4 % 8, t = item % 4, warp = item / 32;
    const uint warps = 1 << warp_bits, panels = ITEMS / 32 >> warp_bits;
    const uint tiles = (w.panels * warps + ITEMS / 32 - 1) / (ITEMS / 32), pieces = w.words / PIECE_WORDS;
    const uint stride = warps * RUN, own = (warp & (warps - 1)) * RUN;
    SEEK_RESULTS(0, 0);

    uint4 packed[DEPTH][4], terms[DEPTH];
    uint2 scales[DEPTH];
    uint offsets[DEPTH][4];
    float sums[4] = {0, 0, 0, 0};
    // The first turn only loads.
    uint tile = tiles, start = 0, next_tile = get_group_id(0), next = 0;
    NO_UNROLL do {
        const uint mine = tile * panels * PANEL + item;
        const bool ends = tile < tiles && !next, stores = ends && item < panels * PANEL && mine < p.n;
        const real first = stores && e.has_bias ? LOAD(AT(bias, 0, mine)) : NO_ADDEND;
        const real second = stores && e.has_residual ? LOAD(AT(residual, 0, mine)) : NO_ADDEND;
        const uint panel = MIN(next_tile * panels + (warp >> warp_bits), w.panels - 1);
        const long blocks = (long)panel * w.blocks * PANEL + g % 4 * 4;
        global const uchar *their_zeros = zeros + blocks * w.has_zeros;
        global const uint *column = codes + ((long)panel * w.words + t) * PANEL + g % 4 * 4;
        EACH(d, DEPTH) {
            const uint piece = start + own + d * stride, ahead = FIRST_OF(next + own + d * stride);
            if (tile < tiles)
                add_run(sums, packed[d], offsets[d], scales[d], terms[d], FIRST_OF(piece) + g >= piece, g);
            if (next_tile >= tiles) continue;
            global const uint *from = column + (ahead + g / 4) * (PIECE_WORDS * PANEL);
            EACH(n, 4) {
                const uint block = (ahead + g / 4 + 2 * n) >> block_bits;
                packed[d][n] = *(global const uint4 *)(from + 2 * n * PIECE_WORDS * PANEL);
                offsets[d][n] = *(global const uint *)(their_zeros + block * (PANEL * w.has_zeros));
            }
            scales[d] = *(global const uint2 *)(b + blocks + ((ahead + g / 4 + 2 * t) >> block_bits) * PANEL);
            terms[d] = ((global const uint4 *)a)[(ahead + g) * PIECE_WORDS + t];
        }
        tile = next_tile, start = next, next += DEPTH * stride;
        if (next >= pieces) next = 0, next_tile += groups;
        if (!ends) continue;

        // After the first round, a warp has each of its columns twice.
        EACH(c, 4) shared[item / 4 * 16 + 4 * c + t] = sums[c], sums[c] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        parts[item] = (shared[4 * item] + shared[4 * item + 1]) + (shared[4 * item + 2] + shared[4 * item + 3]);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (stores) {
            float sum = 0;
            for (uint n = 0; n < 2 * warps; n++)
                sum += parts[(item / PANEL * 2 * warps + n) * PANEL + item % PANEL];
            STORE(activate(sum * e.alpha + first + second, e), AT(out, 0, mine));
        }
    } while (tile < tiles);
}
