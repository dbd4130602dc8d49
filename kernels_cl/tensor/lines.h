// The form in which operands reach the tensor cores.
//
// A step of a product takes 32 words of each row and column. A word is one float32 term, or two
// float16 terms. The packed operand holds them as a line of eight 16-byte chunks for each column,
// laid out as [step][plane][column][chunk], so that a tile is copied to local memory as it is.
//
// Four lanes share a row, and lane t multiplies word t of each chunk. The terms are ordered so that
// those are two runs of four words in the source, which a lane can load at once. Chunks are
// swizzled as wgmma expects, which also keeps ldmatrix free of bank conflicts.
//
// With two PLANES, each float32 is split into a high and a low TF32 part. It is first multiplied by
// RAISED, since TF32's subnormal numbers are that much coarser than float32's.

#ifdef FLOAT16
typedef ushort element;
#define PER_WORD 2
#else
typedef uint element;
#define PER_WORD 1
#endif

#define STEP_TERMS (32 * PER_WORD)
#define RUN_TERMS (4 * PER_WORD)
#define TERM_OF(chunk, lane) (((chunk) / 4 * 16 + (lane) * 4 + (chunk) % 4) * PER_WORD)
#define CHUNK_AT(column, chunk) ((column) * 8 + ((chunk) ^ (column) % 8))

#define EACH(index, count) UNROLL for (int index = 0; index < (count); index++)

#define TF32_BITS 0xffffe000u
#define RAISED 0x1p13f
#define LOWERED (1 / (RAISED * RAISED))

// Adds half of TF32's last place, since the tensor cores ignore the bits below it. The sum also
// makes a NaN quiet, so that it stays one without those bits.
INLINE uint nearest_tf32(float x) {
    return as_uint(as_float(as_uint(x) & 0xff800000u) * 0x1p-11f + x);
}

// A high part keeps all its bits, and the tensor cores cut it. Where it overflows, the sums that
// it reaches aren't finite, and results.h mends them.
INLINE uint high_part(uint word) {
#if PLANES == 2
    return as_uint(as_float(word) * RAISED);
#elif defined(FLOAT16)
    return word;
#else
    return nearest_tf32(as_float(word));
#endif
}

INLINE uint low_part(uint word) {
    const uint high = high_part(word);
    return nearest_tf32(as_float(high) - as_float(high & TF32_BITS));
}

INLINE bool is_finite(float x) { return fabs(x) < INFINITY; }

// Beside a high part that isn't finite, a packed low part is the factor itself.
INLINE uint packed_low_part(uint word) {
    return is_finite(as_float(high_part(word))) ? low_part(word) : word;
}

INLINE float unpacked(uint high, uint low) {
    return is_finite(as_float(high)) ? as_float(high) * (1 / RAISED) : as_float(low);
}
