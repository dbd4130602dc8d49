// The PTX instructions on pairs of 16-bit floats. The tests put an emulation in its place.

#define SHARED local

// x * y + z, for each half.
INLINE uint fma_of_pairs(uint x, uint y, uint z) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
    return x;
}

// (x & mask) | bits, which the assembler would make two instructions of.
INLINE uint masked_into(uint x, uint mask, uint bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(bits));
    return x;
}

// Byte n of the result is the one of x and y that digit n of `choice` names.
INLINE uint bytes_of(uint x, uint y, uint choice) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(choice));
    return x;
}

// d += a × b, for 16 rows, 8 columns and 16 terms. Lane 4 g + t has two pairs of terms, which t
// picks: of rows g and g + 8 in turn, and of column g. It gets columns 2 t and 2 t + 1 of its rows.
INLINE void multiply_pairs(float *d, const uint *a, const uint *b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
