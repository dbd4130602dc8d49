// Four elements `stride` apart, of which the first `count` exist. The others are zero.
INLINE real4 load_up_to_four(global const stored *from, long stride, int count) {
    return (real4)(count > 0 ? LOAD(from) : 0, count > 1 ? LOAD(from + stride) : 0,
                   count > 2 ? LOAD(from + 2 * stride) : 0,
                   count > 3 ? LOAD(from + 3 * stride) : 0);
}
