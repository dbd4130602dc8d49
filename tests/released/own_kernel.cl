// The maximum of each 2×2 square, for `count` rows of results in each work-item.
kernel void own_kernel(global const float *x, global float *out, int rows, int count, int height,
                       int width) {
    const int first = get_group_id(0) * count, half_height = height / 2;
    for (int row = first; row < min(rows, first + count); row++) {
        global const float *a =
            x + ((long)row / half_height * height + row % half_height * 2) * width;
        global const float *b = a + width;
        global float *to = out + (long)row * (width / 2);
#define GREATER(p, q) ((p > q) | (p != p) ? p : q)  // NaN wins, as in NumPy.
        for (int i = 0; i < width / 2; i++) {
            const float p = a[2 * i], q = a[2 * i + 1], r = b[2 * i], s = b[2 * i + 1];
            const float top = GREATER(p, q), bottom = GREATER(r, s);
            to[i] = GREATER(top, bottom);
        }
    }
}
