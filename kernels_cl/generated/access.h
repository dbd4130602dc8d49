// Moves vectors of one type. `KEPT` is that type in memory, `HELD` in registers, and `SIGNED` the
// integer that is as wide as `HELD`. `F` gives a name the type's ending.

#define V VECTOR(HELD)

#if HALF
// Single lanes move as bits, since a CPU converts a whole vector as quickly as one of them.
typedef union {
    VECTOR(ushort) whole;
    ushort lane[WIDTH];
} F(Moved);
#define ONE(p) (*(global const ushort *)(p))
#define PUT_ONE(value, p) (*(global ushort *)(p) = (value))
#define ARRIVED(v) VECTOR(vload_half)(0, (private const half *)&v)
#define LEAVING(value, v) VECTOR(vstore_half)(value, 0, (private half *)&v)
#define EVERYWHERE(p) (V)(vload_half(0, p))
#if ITEMS > 1
// NVIDIA's compiler would move these four one by one.
INLINE V F(widened)(uint2 bits) { return ARRIVED(bits); }
#define WHOLE(p) F(widened)(*(global const uint2 *)(p))
#define PUT_WHOLE(value, p)          \
    uint2 bits;                      \
    LEAVING(value, bits);            \
    *(global uint2 *)(p) = bits
#else
#define WHOLE(p) VECTOR(vload_half)(0, p)
#define PUT_WHOLE(value, p) VECTOR(vstore_half)(value, 0, p)
#endif
#else
typedef union {
    V whole;
    HELD lane[WIDTH];
} F(Moved);
#define ARRIVED(v) v.whole
#define LEAVING(value, v) (v.whole = (value))
#define EVERYWHERE(p) (V)(*(p))
#define ONE(p) (*(p))
#define PUT_ONE(value, p) (*(p) = (value))
// On a CPU, an array may sit anywhere.
#if ITEMS > 1
typedef V F(Whole);
#elif defined(__clang__)
typedef V F(Whole) __attribute__((aligned(sizeof(HELD))));
#endif
#if ITEMS > 1 || defined(__clang__)
#define WHOLE(p) (*(global const F(Whole) *)(p))
#define PUT_WHOLE(value, p) (*(global F(Whole) *)(p) = (value))
#else
#define WHOLE(p) VECTOR(vload)(0, p)
#define PUT_WHOLE(value, p) VECTOR(vstore)(value, 0, p)
#endif
#endif

INLINE V F(where)(intv mask, V yes, V no) { return CONVERT(mask, SIGNED) ? yes : no; }

// `count` elements that lie `stride` apart. The lanes past them repeat the last.
INLINE V F(load)(global const KEPT *p, long stride, int count, bool aligned) {
    if (aligned && count == WIDTH) return WHOLE(p);
    if (stride == 0) return EVERYWHERE(p);
    F(Moved) v;
    UNROLL for (int l = 0; l < WIDTH; l++) {
        v.lane[l] = ONE(p);
        p += l + 1 < count ? stride : 0;
    }
    return ARRIVED(v);
}

INLINE void F(store)(V value, global KEPT *p, long stride, int count, bool aligned) {
    if (aligned && count == WIDTH) {
        PUT_WHOLE(value, p);
        return;
    }
    F(Moved) v;
    LEAVING(value, v);
    UNROLL for (int l = 0; l < WIDTH; l++)
        if (l < count) PUT_ONE(v.lane[l], p + l * stride);
}

// Along an axis of `length` and `step`. An index that is out of range reads nothing.
INLINE V F(take)(global const KEPT *p, long stride, int count, bool aligned, const long *indices,
                 long length, long step) {
    long differ = 0;
    UNROLL for (int l = 1; l < WIDTH; l++) differ |= indices[l] ^ indices[0];
    const ulong first = indices[0] + (indices[0] < 0 ? length : 0);
    aligned &= ITEMS == 1 || !(step & 3);
    if (!differ && first < length && count > 0)
        return F(load)(p + (long)first * step, stride, count, aligned);
    F(Moved) v;
    UNROLL for (int l = 0; l < WIDTH; l++) {
        const ulong index = indices[l] + (indices[l] < 0 ? length : 0);
        v.lane[l] = 0;
        if (l < count && index < length) v.lane[l] = ONE(p + l * stride + (long)index * step);
    }
    return ARRIVED(v);
}

#if HALF
INLINE V F(rounded)(V x) {
    VECTOR(ushort) bits;
    VECTOR(vstore_half)(x, 0, (private half *)&bits);
    return VECTOR(vload_half)(0, (private const half *)&bits);
}
#endif

#undef ARRIVED
#undef LEAVING
#undef EVERYWHERE
#undef ONE
#undef PUT_ONE
#undef WHOLE
#undef PUT_WHOLE
