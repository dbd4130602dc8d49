// Weights of BITS bits: see packing.py. The arguments are a product's, with the scales for `b`.

#define PANEL 16
#define STEP 16
#define PER_WORD (32 / BITS)

typedef struct {
    int panels, words, blocks, block_words, has_zeros;
} Layout;

#define NARROW_ARGUMENTS \
    PRODUCT_ARGUMENTS, global const uint *UNIQUE codes, global const uchar *UNIQUE zeros, const Layout w

// Where a column starts, in a part that has `count` entries for each.
#define COLUMN_START(column, count) ((long)((column) / PANEL) * (count) * PANEL + (column) % PANEL)

// A code becomes a float without a conversion or a shift of its own. It stays where it is in its
// half of the word, as digits of a float whose exponent makes their last one count 1. That float
// is BASE(j) + code, so subtracting BASE(j) + zero is exact.
#define FIELDS (16 / BITS)
#define PLACE(j) ((j) % FIELDS * BITS)
#define BASE(j) ((float)(1 << (23 - PLACE(j))))
#define FIELD(j) (((1u << BITS) - 1) << PLACE(j))
#define CODE(word, j) (((j) < FIELDS ? (word) : (word) >> 16) & FIELD(j))
#define RAISED(word, j) (CODE(word, j) | (150u - PLACE(j)) << 23)
