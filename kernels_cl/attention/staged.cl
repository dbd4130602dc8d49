// 16-bit attention with wgmma, on keys and values that are copied to local memory as they lie.
//
// In its nth turn, a team of four warps scores the nth SPAN of keys, and adds up the values of the
// span before. Two teams take turns, so one has the tensor cores while the other takes its softmax.
// A stage has what a turn needs, in lines that are swizzled as in tensor/lines.h: the keys by
// [64 terms][key], and the values by [64 keys][64 columns][key].

#include "types.h"
#include "tensor/lines.h"
#include "tensor/ptx.h"
#include "attention/attention.h"
#include "attention/blocks.h"
#include "attention/warp.h"

#define ITEMS 256
#define TILE_M 128
#define SPAN TILE_N
#define OUTS (WIDTH / 64)
#define SPAN_CHUNKS (8 * OUTS * SPAN)
#define STAGE_OF(turn) ((uint)(turn) % STAGES * 2 * SPAN_CHUNKS)
#define FULL(turn) (signals + (uint)(turn) % STAGES)
#define EMPTY(turn) (FULL(turn) + STAGES)
#define ROUND_OF(turn) ((uint)(turn) / STAGES % 2)

#define SCORES (SPAN / 4)
#define HELD_AS(n, lane) ((n) / 2 * 8 + 2 * (lane) + (n) % 2)
#define RESULT HELD
typedef float Results;

#include "attention/softmax.h"

// Of keys or values: this work-item's first chunk of their next span, and what is left from there.
typedef struct {
    global const stored *from;
    long down;
    int lines, columns;
} Reader;

INLINE Reader reader_of(global const stored *x, long down, int keys, int width) {
    const int line = get_local_id(0) / 8, column = get_local_id(0) % 8 * 8;
    const Reader reader = {x + line * down + column, down, keys - line, width - column};
    return reader;
}

INLINE void copy_span(Reader *r, local uint4 *to, const bool turned) {
    UNROLL for (int line = 0; line < SPAN; line += ITEMS / 8, r->from += ITEMS / 8 * r->down)
        EACH(o, OUTS)
            START_COPY(to + 8 * (turned ? (line / 64 * OUTS + o) * 64 + line % 64 : o * SPAN + line),
                       r->from + 64 * o, line < r->lines && 64 * o < r->columns);
    r->lines -= SPAN;
}

INLINE void fill(Reader *readers, local uint4 *memory, local ulong *signals, int turn, int spans) {
    if (turn > spans) return;
    memory += STAGE_OF(turn) + CHUNK_AT(get_local_id(0) / 8, get_local_id(0) % 8);
    wait_for(EMPTY(turn), !ROUND_OF(turn));
    if (turn < spans) copy_span(readers, memory, false);
    if (turn > 0) copy_span(readers + 1, memory + SPAN_CHUNKS, true);
    ARRIVE_WITH_COPIES(FULL(turn));
}

// Factors are by [8 terms][row].
typedef struct {
    uint queries[WIDTH / 4], weights[SPAN / 4];
    float scores[SPAN / 2], sums[WIDTH / 2];
} Held;

INLINE void hold(Held *h, const bool scoring, const bool adding) {
    if (scoring) EACH(i, SPAN / 2) HOLD_SUM(h->scores[i]);
    if (adding) EACH(i, SPAN / 4) HOLD_WORD(h->weights[i]);
    if (adding) EACH(i, WIDTH / 2) HOLD_SUM(h->sums[i]);
}

INLINE void take_turn(Held *h, Reader *readers, local uint4 *memory, local ulong *signals, int turn,
                      int spans, const bool scoring, const bool adding) {
    const uint team = get_local_id(0) / 128, stage = STAGE_OF(turn);
    wait_for(FULL(turn), ROUND_OF(turn));
    PUBLISH_STORES;
    hold(h, scoring, adding);
    WAIT_FOR_TURN(team);
    START_PRODUCTS;
    if (scoring) EACH(n, WIDTH / 16)
        multiply_lines(h->scores, h->queries + 4 * n, memory, stage + n / 4 * 8 * SPAN + n % 4 * 2, n > 0);
    if (adding) EACH(n, SPAN / 16)
        multiply_turned(h->sums, h->weights + 4 * n, memory,
                        stage + SPAN_CHUNKS + n / 4 * 8 * WIDTH + n % 4 * 128);
    COMMIT_PRODUCTS;
    if (scoring || !team) GIVE_TURN(!team);
    if (scoring) fill(readers, memory, signals, turn + LEAD, spans);
    WAIT_FOR_PRODUCTS(0);
    hold(h, scoring, adding);
    if (get_local_id(0) % 32 == 0) ARRIVE(EMPTY(turn));
}

// Neighbouring lanes swap words, so that the four of a row store 32 bytes at a time.
INLINE void store_row(const float *sums, const int row, float factor, global stored *to,
                      bool exists, const Attention p) {
    const int lane = get_local_id(0) % 4;
    EACH(n, WIDTH / 16) {
        uint w[2];
        EACH(i, 2)
            w[i] = pair_of(HELD(sums, row, 4 * n + 2 * i) * factor,
                           HELD(sums, row, 4 * n + 2 * i + 1) * factor);
        const uint other = as_uint(from_lane(as_float(lane % 2 ? w[0] : w[1]), 1));
        const int d = 16 * n + lane % 2 * 8 + lane / 2 * 4;
        if (exists && d < p.out_width)
            *(global uint2 *)(to + d) = (uint2)(lane % 2 ? other : w[0], lane % 2 ? w[1] : other);
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void staged(
    ATTENTION_ARGUMENTS, global const uchar *flags, const Place blocks) {
    DECLARE_MEMORY(STAGES * 2 * SPAN_CHUNKS)
    int first;
    const uint batch = batch_of(&first, p);
    const int item = get_local_id(0), last = p.queries - 1, lane = item % 4;
    const int mine = first + item / 32 * 16 + item % 32 / 4 * 2;
    if (item == 0) EACH(stage, STAGES) {
        INIT_SIGNAL(FULL(stage), ITEMS);
        INIT_SIGNAL(EMPTY(stage), ITEMS / 32);
    }
    Held h;
    q += START(q, batch), v += START(v, batch);
    EACH(row, 2) EACH(n, WIDTH / 8) {
        global const stored *from = q + MIN(mine + row, last) * p.q.down + 2 * lane;
        h.queries[2 * n + row] = 8 * n < p.width ? *(global const uint *)(from + 8 * n) : 0;
    }
    Reader readers[2] = {reader_of(k + START(k, batch), p.k.down, p.keys, p.width),
                         reader_of(v, p.v.down, p.keys, p.out_width)};
    barrier(CLK_LOCAL_MEM_FENCE);
    fill(readers, memory, signals, 0, 1);
    const int read = blocks_read(MIN(first + TILE_M - 1, last), flags, PLACE_OF(blocks, batch), p);
    const int spans = read ? CEIL_DIV(read, SPAN / KEYS) : 1;
    NO_UNROLL for (int turn = 1; turn < LEAD; turn++) fill(readers, memory, signals, turn, spans);

    EACH(i, SPAN / 2) h.scores[i] = 0;
    EACH(i, WIDTH / 2) h.sums[i] = 0;
    float tops[2] = {-INFINITY, -INFINITY}, totals[2] = {0, 0};
    const long masks = START(mask, batch);
    if (item >= 128) GIVE_TURN(0);
    take_turn(&h, readers, memory, signals, 0, spans, true, false);
    NO_UNROLL for (int turn = 1;; turn++) {
        make_weights(h.scores, h.sums, tops, totals, mask, masks, mine, (turn - 1) * SPAN, p);
        EACH(i, SPAN / 4) h.weights[i] = pair_of(h.scores[2 * i], h.scores[2 * i + 1]);
        if (turn == spans) break;
        take_turn(&h, readers, memory, signals, turn, spans, true, true);
    }
    take_turn(&h, readers, memory, signals, spans, spans, false, true);

    out += START(out, batch) + mine * p.out.down;
    uint dropped = 0;
    EACH(row, 2) {
        const float total = row_sum(totals[row]);
        const bool exists = mine + row <= last;
        dropped |= (exists && IS_DROPPED(total)) << row;
        store_row(h.sums, row, 1 / DIVISOR(total), out + row * p.out.down,
                  exists && !IS_DROPPED(total), p);
    }
    NO_UNROLL for (int row = 0; row < 2; row++)
        if (dropped >> row & 1) store_dropped(v, out + row * p.out.down, lane, 4, p);
}
