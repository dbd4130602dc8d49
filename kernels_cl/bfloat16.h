// bfloat16 has no type in OpenCL C. Its kernels are those for float16, in which kernel.py puts
// these functions in place of the built-in ones. It is the upper half of a float32's bits.

#ifndef BFLOAT_FUNCTION
#define BFLOAT_FUNCTION static inline __attribute__((always_inline))
#ifdef BFLOAT16
#define FLOAT16
#endif

// To nearest, and at a tie to even. A NaN mustn't carry into its sign.
#define NEAREST_BFLOAT(x, bits, quiet) \
    ((x) != (x) ? quiet : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)

BFLOAT_FUNCTION ushort to_bfloat(float x) {
    const uint bits = as_uint(x);
    return NEAREST_BFLOAT(x, bits, 0x7fc0u);
}

#define vload_bfloat(index, p) as_float((uint)(p)[index] << 16)
#define vstore_bfloat(x, index, p) ((p)[index] = to_bfloat(x))

#ifdef __OPENCL_C_VERSION__
// Some CPU runtimes can't inline built-in functions.
#ifdef __clang__
#define RESIZED(x, type) __builtin_convertvector(x, type)
#else
#define RESIZED(x, type) convert_##type(x)
#endif

#define BFLOATS(n)                                                                     \
    BFLOAT_FUNCTION float##n from_bfloat##n(ushort##n x) {                             \
        return as_float##n(RESIZED(x, uint##n) << 16);                                 \
    }                                                                                  \
    BFLOAT_FUNCTION ushort##n to_bfloat##n(float##n x) {                               \
        const uint##n bits = as_uint##n(x);                                            \
        return RESIZED(NEAREST_BFLOAT(x, bits, (uint##n)(0x7fc0)), ushort##n);         \
    }
BFLOATS(2) BFLOATS(4) BFLOATS(8) BFLOATS(16)

#define vload_bfloat2(index, p) from_bfloat2(vload2(index, p))
#define vload_bfloat4(index, p) from_bfloat4(vload4(index, p))
#define vload_bfloat8(index, p) from_bfloat8(vload8(index, p))
#define vload_bfloat16(index, p) from_bfloat16(vload16(index, p))
#define vstore_bfloat2(x, index, p) vstore2(to_bfloat2(x), index, p)
#define vstore_bfloat4(x, index, p) vstore4(to_bfloat4(x), index, p)
#define vstore_bfloat8(x, index, p) vstore8(to_bfloat8(x), index, p)
#define vstore_bfloat16(x, index, p) vstore16(to_bfloat16(x), index, p)
#endif
#endif
