// `stored` is the type of an array in memory, and `real` the type of its arithmetic.
// The build defines one of FLOAT16, FLOAT32 and FLOAT64.

#if defined(FLOAT64)
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define REAL double
#define STORED double
#elif defined(FLOAT16)
#define REAL float
#define STORED half
#else
#define REAL float
#define STORED float
#endif

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// Some CPU runtimes can't inline built-in functions, so hot code uses operators.
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

typedef REAL real;
typedef JOIN(REAL, 4) real4;
#define stored STORED

// The aligned forms need an address that is a multiple of four elements.
#ifdef FLOAT16
#define LOAD(p) vload_half(0, p)
#define STORE(value, p) vstore_half(value, 0, p)
#define LOAD_ALIGNED4(p) from_halves(*(global const uint2 *)(p))
#define STORE_ALIGNED4(value, p) (*(global uint2 *)(p) = to_halves(value))

// NVIDIA's compiler moves the elements of a vloada_half4 one by one.
INLINE float4 from_halves(uint2 bits) { return vload_half4(0, (const half *)&bits); }

INLINE uint2 to_halves(float4 x) {
    uint2 bits;
    vstore_half4(x, 0, (half *)&bits);
    return bits;
}
#else
#define LOAD(p) (*(p))
#define STORE(value, p) (*(p) = (value))
#define LOAD_ALIGNED4(p) (*(global const real4 *)(p))
#define STORE_ALIGNED4(value, p) (*(global real4 *)(p) = (value))
#endif
