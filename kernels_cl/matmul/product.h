// The arguments of every matmul kernel: out (m × n) = epilogue(a (m × k) times b (k × n)), for
// each of `batches` products. product.py packs them.
//
// With `splits` above 1, a work-group sums only `split_k` terms and writes them untouched to
// `partial`, laid out as [split][batch][m][n]. combine.cl adds them up in order.

// Element (row, column) of product i lies at
// offset + i / inner_batches * outer + i % inner_batches * inner + row * down + column * across.
typedef struct {
    long offset, outer, inner, down, across;
} Matrix;

typedef struct {
    Matrix a, b, out, bias, residual;
    int m, n, k, batches, inner_batches, splits, split_k;
    // Whether groups of four elements along the contiguous axis are whole and aligned.
    int a_aligned, b_aligned, out_aligned;
} Product;

// On a GPU, `restrict` lets loads use the read-only cache. CPU kernels gain nothing by it, and hand
// their arguments to a function, where Oclgrind can't run it.
#ifdef WIDTH
#define UNIQUE
#else
#define UNIQUE restrict
#endif

#define PRODUCT_ARGUMENTS                                                       \
    global const stored *UNIQUE a, global const stored *UNIQUE b,               \
        global const stored *UNIQUE bias, global const stored *UNIQUE residual, \
        global stored *UNIQUE out, global real *UNIQUE partial, const Product p, const Epilogue e

#define START(matrix, batch)                                        \
    (p.matrix.offset + (batch) / p.inner_batches * p.matrix.outer + \
     (batch) % p.inner_batches * p.matrix.inner)

#define AT(matrix, row, column) \
    (matrix + (long)(row) * p.matrix.down + (long)(column) * p.matrix.across)

#define PARTIAL_AT(row, column) (partial + (long)(row) * p.n + (column))

// Moves the pointers that results go through to one product and one split.
#define SEEK_RESULTS(batch, split)                                                       \
    do {                                                                                 \
        out += START(out, batch);                                                        \
        if (e.has_bias) bias += START(bias, batch);                                      \
        if (e.has_residual) residual += START(residual, batch);                          \
        if (p.splits > 1) partial += ((long)(split) * p.batches + (batch)) * p.m * p.n;  \
    } while (0)

#ifdef WIDTH

// Finishes `count` results of one row, WIDTH at most.
#define FINISH(sum, row, column, count)                                                       \
    do {                                                                                      \
        vec x = (sum) * e.alpha;                                                              \
        if (e.has_bias) x += gather(AT(bias, row, column), p.bias.across, count);             \
        if (e.has_residual) x += gather(AT(residual, row, column), p.residual.across, count); \
        scatter(activate(x, e), AT(out, row, column), p.out.across, count);                   \
    } while (0)

#else

#define FINISH(sum, row, column)                                  \
    do {                                                          \
        real x = (sum) * e.alpha;                                 \
        if (e.has_bias) x += LOAD(AT(bias, row, column));         \
        if (e.has_residual) x += LOAD(AT(residual, row, column)); \
        STORE(activate(x, e), AT(out, row, column));              \
    } while (0)

#define DELIVER(sum, row, column)                           \
    do {                                                    \
        if (p.splits > 1) *PARTIAL_AT(row, column) = (sum); \
        else FINISH(sum, row, column);                      \
    } while (0)

#endif
