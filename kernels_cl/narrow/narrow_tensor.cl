// A row of 16-bit floats times 4-bit weights, on tensor cores. Widening bounds narrow_gpu.cl, and
// here each instruction widens two weights.
//
// A work-group takes tiles of panels in turn, and `warps` warps share a panel. Each takes runs of
// eight pieces of 32 terms. It keeps the loads of DEPTH runs under way, also from tile to tile.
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
#define RUN_WORDS 32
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

typedef struct {
    uint4 codes[4], terms;
    uint2 scales;
    uint zeros[4];
} Run;

INLINE void add_run(float *sums, const Run *run, bool exists, uint g) {
    // A mask takes terms j and j + 4 from a word of codes.
    const uint4 x = run->terms;
    const uint pairs[4] = {bytes_of(x.x, x.z, 0x5410), bytes_of(x.x, x.z, 0x7632),
                           bytes_of(x.y, x.w, 0x5410), bytes_of(x.y, x.w, 0x7632)};
    float products[8] = {0, 0, 0, 0, 0, 0, 0, 0};
    EACH(n, 4) {
        const uint words[4] = {run->codes[n].x, run->codes[n].y, run->codes[n].z, run->codes[n].w};
        uint other[4], wide[2][8];
        EACH(j, 4) other[j] = exists && g / 2 == n ? pairs[j] : 0;
        EACH(c, 4) {
            uint less[2] = {bytes_of(run->zeros[n], RAISING(0) | 0x8000, 0x5050 + 0x101 * c), 0};
            less[1] = fma_of_pairs(less[0], BOTH(ONE), BOTH(BETWEEN));
            EACH(j, 4) {
                const uint place = j % PLACES, word = words[c] >> 4 * (j - place);
                const uint raised = masked_into(word, BOTH(15 << 4 * place), BOTH(RAISING(place)));
                wide[c / 2][2 * j + c % 2] = fma_of_pairs(raised, BOTH(ONE), less[place]);
            }
        }
        EACH(h, 2) EACH(j, 2) multiply_pairs(products + 4 * h, wide[h] + 4 * j, other + 2 * j);
    }
    const float4 wide = from_halves(run->scales);
    const float scales[4] = {wide.x, wide.y, wide.z, wide.w};
    EACH(c, 4) sums[c] += (g / 4 ? products[2 * c + 1] : products[2 * c]) * scales[c];
}

// Past the last panel or the last word, it repeats that.
#define LOAD_RUN(run, tile, start)                                                               \
    {                                                                                            \
        const uint panel = MIN((tile) % across * panels + item / 32 / warps, w.panels - 1);      \
        const long column = g % 4 * 4, blocks = (long)panel * w.blocks * PANEL + column;         \
        global const uint *from = codes + (long)panel * w.words * PANEL + column;                \
        global const uchar *offsets = zeros + blocks * w.has_zeros;                              \
        EACH(n, 4) {                                                                             \
            const uint word = MIN((start) + 8 * n + g / 4 * 4 + t, last);                        \
            run.codes[n] = *(global const uint4 *)(from + word * PANEL);                         \
            run.zeros[n] = *(global const uint *)(offsets + BLOCK_OF(word) * w.has_zeros);       \
        }                                                                                        \
        run.scales = *(global const uint2 *)(b + blocks + BLOCK_OF(MIN((start) + 8 * t + g / 4 * 4, last))); \
        run.terms = ((global const uint4 *)(a + (long)((tile) / across) * p.k))[MIN((start) + 4 * g + t, last)]; \
    }
#define BLOCK_OF(word) ((word) / w.block_words * PANEL)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void narrow_tensor(
    NARROW_ARGUMENTS, const uint warps, const uint groups) {
    SHARED float shared[4 * ITEMS], parts[ITEMS];
    const uint item = get_local_id(0), g = item / 4 % 8, t = item % 4, panels = ITEMS / 32 / warps;
    const uint across = CEIL_DIV(w.panels, panels), tiles = p.m * across, last = w.words - 1;
    const uint stride = warps * RUN_WORDS, own = item / 32 % warps * RUN_WORDS;
    SEEK_RESULTS(0, 0);

    Run runs[DEPTH];
    EACH(d, DEPTH) LOAD_RUN(runs[d], (uint)get_group_id(0), own + d * stride)
    NO_UNROLL for (uint tile = get_group_id(0); tile < tiles; tile += groups) {
        const uint row = tile / across, mine = tile % across * panels * PANEL + item;
        const bool stores = item < panels * PANEL && mine < p.n;
        const real first = stores && e.has_bias ? LOAD(AT(bias, row, mine)) : NO_ADDEND;
        const real second = stores && e.has_residual ? LOAD(AT(residual, row, mine)) : NO_ADDEND;
        float sums[4] = {0, 0, 0, 0};
        NO_UNROLL for (uint start = 0; start <= last; start += DEPTH * stride) {
            const bool ends = start + DEPTH * stride > last;
            const uint next_tile = tile + ends * groups, next = ends ? 0 : start + DEPTH * stride;
            EACH(d, DEPTH) {
                add_run(sums, runs + d, start + own + d * stride + 4 * g + t <= last, g);
                if (next_tile < tiles) LOAD_RUN(runs[d], next_tile, next + own + d * stride)
            }
        }

        // After the first round, a warp has each of its columns twice.
        EACH(c, 4) shared[item / 4 * 16 + 4 * c + t] = sums[c];
        barrier(CLK_LOCAL_MEM_FENCE);
        parts[item] = (shared[4 * item] + shared[4 * item + 1]) + (shared[4 * item + 2] + shared[4 * item + 3]);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (stores) {
            float sum = 0;
            for (uint n = 0; n < 2 * warps; n++)
                sum += parts[(item / PANEL * 2 * warps + n) * PANEL + item % PANEL];
            STORE(activate(sum * e.alpha + first + second, e), AT(out, row, mine));
        }
    }
}
