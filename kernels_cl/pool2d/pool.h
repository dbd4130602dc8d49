// What the pooling kernels share. Strides are of the image, the channel, the row and the column.

typedef struct {
    // A mean counts the taps from `low` to before `high`.
    int length, out, taps, pad, stride, dilation, low, high;
} Side;

typedef struct {
    long x_offset, x_strides[4], out_offset, out_strides[4], images, channels, x_size, is_max;
    Side rows, columns;
} Pool;

#define NOTHING (p.is_max ? (real)-INFINITY : (real)0)
// NaN beats every number.
#define FOLDED(a, b) (p.is_max ? ((b) > (a)) | ((b) != (b)) ? (b) : (a) : (a) + (b))

INLINE int counted_taps(const Side side, int output) {
    int count = 0, at = output * side.stride - side.pad;
    for (int tap = 0; tap < side.taps; tap++, at += side.dilation)
        count += at >= side.low && at < side.high;
    return count;
}
