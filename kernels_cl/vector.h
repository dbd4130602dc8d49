// `vec` is one CPU vector register of WIDTH reals. Memory is never assumed to be aligned to it:
// a user's array may sit anywhere.

typedef JOIN(REAL, WIDTH) vec;

#ifdef __clang__
typedef vec loose_vec __attribute__((aligned(sizeof(real))));
#define LOAD_REALS(space, p) (*(space const loose_vec *)(p))
#define STORE_REALS(space, value, p) (*(space loose_vec *)(p) = (value))
#else
#define LOAD_REALS(space, p) JOIN(vload, WIDTH)(0, p)
#define STORE_REALS(space, value, p) JOIN(vstore, WIDTH)(value, 0, p)
#endif

#ifdef FLOAT16
#define LOAD_VEC(p) JOIN(vload_half, WIDTH)(0, p)
#define STORE_VEC(value, p) JOIN(vstore_half, WIDTH)(value, 0, p)
#else
#define LOAD_VEC(p) LOAD_REALS(global, p)
#define STORE_VEC(value, p) STORE_REALS(global, value, p)
#endif

// Whether the compiler takes all of clang's extensions. Most that go by SPIR don't, and Intel's for
// the CPU does.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define EXTENDED 1
#elif defined(cl_intel_vec_len_hint) && __clang_major__ >= 23
#define EXTENDED 1
#endif

// A hint, which never faults.
#if EXTENDED
#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p))
#else
#define PREFETCH(p)
#endif

typedef union {
    vec whole;
    real lane[WIDTH];
} Lanes;

// `count` elements that lie `stride` apart. Lanes past them hold zero or a repeated value.
INLINE vec gather(global const stored *p, long stride, int count) {
    if (stride == 1 && count >= WIDTH) return LOAD_VEC(p);
    if (stride == 0) return (vec)(LOAD(p));
    Lanes v;
    v.whole = 0;
    NO_UNROLL for (int i = 0; i < MIN(count, WIDTH); i++) v.lane[i] = LOAD(p + i * stride);
    return v.whole;
}

INLINE void scatter(vec value, global stored *p, long stride, int count) {
    if (stride == 1 && count >= WIDTH) {
        STORE_VEC(value, p);
        return;
    }
    Lanes v;
    v.whole = value;
    NO_UNROLL for (int i = 0; i < MIN(count, WIDTH); i++) STORE(v.lane[i], p + i * stride);
}

// Transposes WIDTH × WIDTH values, by as many unzips as WIDTH has factors of two.
INLINE void transpose(vec rows[WIDTH]) {
    UNROLL for (int done = 1; done < WIDTH; done *= 2) {
        vec next[WIDTH];
        UNROLL for (int i = 0; i < WIDTH / 2; i++) {
            next[i] = (vec)(rows[2 * i].even, rows[2 * i + 1].even);
            next[i + WIDTH / 2] = (vec)(rows[2 * i].odd, rows[2 * i + 1].odd);
        }
        UNROLL for (int i = 0; i < WIDTH; i++) rows[i] = next[i];
    }
}
