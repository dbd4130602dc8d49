// What the kernels of a scatter share.

#include "elements.h"

typedef struct {
    long base_offset, base_down, base_across, index_offset, index_step;
    long terms_offset, terms_down, terms_across, rows, width, count;
    long parts, ranges, columns, each, fold;
} Scatter;

// `own` is scratch memory: the parts' copies of the result, or the order of the indices.
#define SCATTER_ARGUMENTS(scratch)                                                     \
    global const element *base, global const long *index, global const element *terms, \
        global scratch *own, global element *out, const Scatter s

#define BASE(row, column) base[s.base_offset + (row) * s.base_down + (column) * s.base_across]
#define INDEX(i) index[s.index_offset + (i) * s.index_step]
#define TERM(i, column) terms[s.terms_offset + (i) * s.terms_down + (column) * s.terms_across]
