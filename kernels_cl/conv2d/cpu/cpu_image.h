// How CPU kernels read an image with its padding, and write a result through the epilogue.

INLINE vec evens(vec low, vec high) { return (vec)(low.even, high.even); }

// WIDTH places of a row, `step` apart, from `first` on.
typedef struct {
    uvec places;
    ivec inside;
    long jump, at;
    // A vector load that starts past this would leave the buffer. Negative if none can serve.
    long last_start;
} Comb;

INLINE Comb comb_of(int first, int step, const Windows w) {
    Comb comb;
    comb.places = (uvec)(first) + lane_numbers() * (uvec)(step);
    comb.inside = comb.places < (uvec)(w.x.in);
    comb.jump = (long)step * w.x.pitch;
    comb.at = (long)first * w.x.pitch;
    comb.last_start = comb.jump == 1 || comb.jump == 2 ? w.x_size - comb.jump * WIDTH : -1;
    return comb;
}

// The row at the offset `row`, with zeros outside it. Whole vectors are loaded and masked wherever
// they stay in the buffer.
INLINE vec load_comb(global const stored *x, long row, const Comb comb, const Windows w) {
    const long at = row + comb.at;
    if (at >= 0 && at <= comb.last_start) {
        vec v = LOAD_VEC(x + at);
        if (comb.jump == 2) v = evens(v, LOAD_VEC(x + at + WIDTH));
        return comb.inside ? v : (vec)(0);
    }
    Naturals places;
    places.whole = comb.places;
    Lanes v;
    NO_UNROLL for (int l = 0; l < WIDTH; l++)
        v.lane[l] = places.lane[l] < w.x.in ? LOAD(x + row + (long)places.lane[l] * w.x.pitch) : 0;
    return v.whole;
}

// Copies one input for each of `rows` × `columns` neighbouring outputs, from (y0, x0) on, of the
// channel at the offset `plane`. Each row spills less than a vector over its end. Going from right
// to left mends that, except after the last row.
#define DEFINE_COPY(name, type, PUT)                                                             \
    INLINE void name(type *to, int pitch, int rows, int columns, global const stored *x,         \
                     long plane, int y0, int x0, long ahead, const Windows w) {                  \
        const long row_step = (long)w.y.step * w.y.pitch;                                        \
        NO_UNROLL for (int j = (uint)(columns - 1) / WIDTH * WIDTH; j >= 0; j -= WIDTH) {        \
            const Comb comb = comb_of(x0 + j * w.x.step, w.x.step, w);                           \
            long row = plane + (long)y0 * w.y.pitch;                                             \
            type *at = to + j;                                                                   \
            NO_UNROLL for (int i = 0, y = y0; i < rows; i++, y += w.y.step) {                    \
                PREFETCH(x + row + comb.at + ahead);                                             \
                PUT(INSIDE(w.y, y) ? load_comb(x, row, comb, w) : (vec)(0), at);                 \
                row += row_step;                                                                 \
                at += pitch;                                                                     \
            }                                                                                    \
        }                                                                                        \
    }

#define PUT_PRIVATE(value, at) STORE_REALS(private, value, at)
DEFINE_COPY(copy_inputs, real, PUT_PRIVATE)

// One channel of one image, in each array that results meet.
typedef struct {
    global stored *out;
    global const stored *bias, *residual;
    global real *partial;
} Sink;

#define SINK(image, group, channel, split)                                                  \
    (Sink) {                                                                                \
        out + PLANE(out, image, group, channel), bias + PLANE(bias, image, group, channel), \
            residual + PLANE(residual, image, group, channel),                              \
            partial + PARTIAL_PLANE(split, image, group, channel)                           \
    }

// Finishes `rows` × `columns` sums whose rows lie `pitch` apart, and may be read a vector further.
// They go to the pixels from `first` on, `row_step` and `step` apart.
INLINE void deliver(const real *sums, int pitch, int rows, int columns, const Sink sink, int first,
                    int row_step, int step, const Product p, const Epilogue e) {
    const bool seamless = step == 1 && row_step == columns;
    if (seamless && pitch == columns) {
        columns *= rows;
        rows = 1;
    }
    // A row's last vector overlaps the one before. A shorter row spills into the next, if that
    // follows it in memory.
    const int last = columns > WIDTH ? columns - WIDTH : 0;
    const bool simple = p.splits == 1 && step == 1 && p.out.across == 1 && e.activation <= CLIP &&
                        !(e.has_residual && p.residual.across != 1) &&
                        !(e.has_bias && p.bias.across);
    const real bias = simple && e.has_bias ? LOAD(sink.bias) : NO_ADDEND;
    NO_UNROLL for (int i = 0; i < rows; i++, sums += pitch, first += row_step) {
        const int room = seamless ? (rows - i) * columns : columns;
        if (simple && room >= WIDTH) {
            NO_UNROLL for (int j = 0; j < columns; j += WIDTH) {
                vec x = LOAD_REALS(private, sums + MIN(j, last)) * e.alpha + bias;
                if (e.has_residual) x += LOAD_VEC(sink.residual + first + MIN(j, last));
                if (e.activation == CLIP) x = clip(x, e.low, e.high);
                STORE_VEC(x, sink.out + first + MIN(j, last));
            }
            continue;
        }
        NO_UNROLL for (int j = 0; j < columns; j += WIDTH) {
            const real *from = sums + MIN(j, last);
            const long pixel = first + MIN(j, last) * step;
            if (p.splits > 1) {
                NO_UNROLL for (int l = 0; l < MIN(columns, WIDTH); l++)
                    sink.partial[pixel + l] = from[l];
                continue;
            }
            vec x = LOAD_REALS(private, from) * e.alpha;
            if (e.has_bias)
                x += gather(sink.bias + pixel * p.bias.across, step * p.bias.across, room);
            if (e.has_residual)
                x += gather(sink.residual + pixel * p.residual.across, step * p.residual.across,
                            room);
            scatter(activate(x, e), sink.out + pixel * p.out.across, step * p.out.across, room);
        }
    }
}

// Finishes WIDTH channels of one pixel, from `m` on, where the result's channels are contiguous.
INLINE void deliver_channels(vec sum, const Sink sink, long pixel, long m, const Product p,
                             const Epilogue e) {
    vec x = sum * e.alpha;
    if (e.has_bias)
        x += gather(sink.bias + pixel * p.bias.across + m * p.bias.down, p.bias.down, WIDTH);
    if (e.has_residual)
        x += gather(sink.residual + pixel * p.residual.across + m * p.residual.down,
                    p.residual.down, WIDTH);
    STORE_VEC(activate(x, e), sink.out + pixel * p.out.across + m);
}

#define FOR_EACH_OF(index, tasks) \
    NO_UNROLL for (uint index = get_group_id(0); index < (tasks); index += get_num_groups(0))
