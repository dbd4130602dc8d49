// Writes the packed operand of lines.h. The kernel defines `Source` and `element_at` first.
//
// Four neighbouring work-items share a line, and neighbouring lines are neighbouring columns. So
// whole sectors are read and written, whichever axis of the source is contiguous.

INLINE uint word_at(const Source *source, int term) {
    const uint word = element_at(source, term);
    return PER_WORD == 1 ? word : word | (uint)element_at(source, term + 1) << 16;
}

// `to` is the step's first line, and `quarter` says which of the four work-items this is.
INLINE void pack_line(global uint4 *to, int columns, int column, int step, int quarter,
                      const Source *source) {
    uint w[2][4];
    UNROLL for (int run = 0; run < 2; run++)
        UNROLL for (int lane = 0; lane < 4; lane++)
            w[run][lane] = word_at(source, step * STEP_TERMS + TERM_OF(4 * run + quarter, lane));
    UNROLL for (int run = 0; run < 2; run++) {
        const uint *x = w[run];
        global uint4 *chunk = to + CHUNK_AT(column, 4 * run + quarter);
        *chunk = (uint4)(high_part(x[0]), high_part(x[1]), high_part(x[2]), high_part(x[3]));
        if (PLANES == 2)
            chunk[8L * columns] = (uint4)(packed_low_part(x[0]), packed_low_part(x[1]),
                                          packed_low_part(x[2]), packed_low_part(x[3]));
    }
}
