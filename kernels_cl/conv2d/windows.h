// The arguments of every convolution kernel. problem.py and geometry.py pack them.
//
// A convolution is described as a product for each image and group (see matmul/product.h): `a` is
// the weights, with a row for each output channel, and `out` has a column for each pixel. `b` is
// the input, whose channels lie p.b.down apart. Offsets into the operands fit 32 bits.
//
// The outputs along an axis of a transposed convolution fall into phases, each of which is a plain
// convolution with some of the taps. A plain convolution has one phase, so one kernel serves both.

typedef struct {
    int in, out, taps, pad, pitch, dilation;
    // The inputs between two outputs of a phase, and between two of its taps.
    int step, reach;
    // The weights between two taps of a phase, negative if transposed; the outputs between two of
    // its outputs.
    int tap_step, out_step;
    int phases, phase_outputs;
    // Taps that lie `period` apart read the same inputs, `shift` outputs apart.
    int period, shift;
} Axis;

typedef struct {
    Axis y, x;
    // The input channels of a group, the elements in the input's buffer, and the weights between
    // two input channels.
    int images, channels, x_size, w_channel;
} Windows;

#define CONV_ARGUMENTS PRODUCT_ARGUMENTS, const Windows w

// Output j of a phase is output number + j * out_step of the axis. Its tap t multiplies input
// origin + j * step + t * reach by weight first_tap + t * tap_step.
typedef struct {
    int number, outputs, taps, first_tap, origin;
} Phase;

INLINE Phase phase_of(const Axis axis, int number) {
    Phase phase = {number, axis.out, axis.taps, 0, -axis.pad};
    if (axis.tap_step < 0) {
        int tap = axis.taps - 1;
        const int stop = tap + axis.tap_step < 0 ? -1 : tap + axis.tap_step;
        while (tap > stop && (number + axis.pad - tap * axis.dilation) % axis.out_step) tap--;
        phase.outputs = CEIL_DIV(axis.out - number, axis.out_step);
        phase.taps = tap > stop ? tap / -axis.tap_step + 1 : 0;
        phase.first_tap = tap > stop ? tap : 0;
        phase.origin = (number + axis.pad - tap * axis.dilation) / axis.out_step;
    }
    return phase;
}

// Takes the fastest digit off an index.
INLINE int take(uint *index, uint base) {
    const uint digit = *index % base;
    *index /= base;
    return digit;
}

#define INSIDE(axis, place) ((uint)(place) < (uint)(axis).in)

// The offset of one channel of one image.
#define PLANE(matrix, image, group, channel)                           \
    ((int)p.matrix.offset + (image) * (int)p.matrix.outer +            \
     (group) * (int)p.matrix.inner + (channel) * (int)p.matrix.down)

#define PARTIAL_PLANE(split, image, group, channel) \
    ((((long)(split) * p.batches + (image) * p.inner_batches + (group)) * p.m + (channel)) * p.n)

#ifndef WIDTH

#define RESULT(matrix, image, group, channel, pixel) \
    (matrix + (PLANE(matrix, image, group, channel) + (pixel) * (int)p.matrix.across))

#define ADDEND(matrix, image, group, channel, pixel) \
    (e.has_##matrix ? LOAD(RESULT(matrix, image, group, channel, pixel)) : NO_ADDEND)

#define THROUGH_EPILOGUE(value, image, group, channel, pixel)                 \
    activate((value) * e.alpha + ADDEND(bias, image, group, channel, pixel) + \
                 ADDEND(residual, image, group, channel, pixel), e)

#define FINISH_PIXEL(sum, image, group, channel, pixel)        \
    STORE(THROUGH_EPILOGUE(sum, image, group, channel, pixel), \
          RESULT(out, image, group, channel, pixel))

// One output of a phase. They are numbered through all images, as if every phase were the largest.
typedef struct {
    int image, pixel, y0, x0;
    bool exists;
} Spot;

#define NOWHERE (-(1 << 30))

INLINE Spot spot_of(uint index, const Phase y, const Phase x, const Windows w) {
    const int j = take(&index, w.x.phase_outputs), i = take(&index, w.y.phase_outputs);
    Spot spot;
    spot.exists = index < w.images && i < y.outputs && j < x.outputs;
    spot.image = spot.exists ? index : 0;
    spot.pixel = (y.number + i * w.y.out_step) * w.x.out + x.number + j * w.x.out_step;
    spot.y0 = spot.exists ? y.origin + i * w.y.step : NOWHERE;
    spot.x0 = x.origin + j * w.x.step;
    return spot;
}

// The offset of an input within its channel. Unsigned, so that a place outside may wrap around.
#define INPUT_AT(row, column) ((uint)(row) * w.y.pitch + (uint)(column) * w.x.pitch)

#endif
