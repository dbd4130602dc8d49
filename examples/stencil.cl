// Each work-group takes a tile of ROWS × COLUMNS results, and its items share out each row of it.
kernel void stencil(global const float *restrict u, global float *restrict out, int height,
                    int width) {
    const int across = (width + COLUMNS - 1) / COLUMNS, tile = get_group_id(0);
    const int top = tile / across * ROWS, bottom = top + ROWS < height ? top + ROWS : height;
    const int left = tile % across * COLUMNS;
    const int right = left + COLUMNS < width ? left + COLUMNS : width;
    for (int y = top; y < bottom; y++) {
        global const float *row = u + (long)y * (width + 2) + 1, *middle = row + width + 2;
        global const float *below = middle + width + 2;
        global float *to = out + (long)y * width;
        for (int x = left + (ITEMS > 1 ? get_local_id(0) : 0); x < right; x += ITEMS)
            to[x] = row[x] + below[x] + middle[x - 1] + middle[x + 1] - 4 * middle[x];
    }
}
