// Copies `depth` × `columns` elements into panels, [panel][k][panel_vectors], which lie
// `panel_step` vectors apart and start `panel_columns` columns apart. Rows may be read up to
// `readable` columns, and what lands in a panel past `columns` is never used.
#define DEFINE_PACK(name, space)                                                                 \
    INLINE void name(global const stored *from, long down, long across, int depth, int columns,  \
                     int readable, space vec *to, const int panel_columns,                       \
                     const int panel_vectors, long panel_step) {                                 \
        const int panels = CEIL_DIV(columns, panel_columns);                                     \
        int k0 = 0;                                                                              \
        if (down == 1 && across != 1) {                                                          \
            k0 = depth / WIDTH * WIDTH;                                                          \
            NO_UNROLL for (int v = 0; v < panels * panel_vectors; v++) {                         \
                const int j = v / panel_vectors * panel_columns + v % panel_vectors * WIDTH;     \
                space vec *column = to + v / panel_vectors * panel_step + v % panel_vectors;     \
                NO_UNROLL for (int k = 0; k < k0; k += WIDTH) {                                  \
                    vec square[WIDTH];                                                           \
                    UNROLL for (int i = 0; i < WIDTH; i++)                                       \
                        square[i] = LOAD_VEC(from + MIN(j + i, columns - 1) * across + k);       \
                    transpose(square);                                                           \
                    UNROLL for (int i = 0; i < WIDTH; i++)                                       \
                        column[(k + i) * panel_vectors] = square[i];                             \
                }                                                                                \
            }                                                                                    \
        }                                                                                        \
        const int reach = panel_vectors * WIDTH;                                                 \
        const int within = readable >= reach ? (readable - reach) / panel_columns + 1 : 0;       \
        const int whole = across == 1 ? MIN(within, panels) : 0;                                 \
        NO_UNROLL for (int k = k0; k < depth; k++) {                                             \
            global const stored *row = from + k * down;                                          \
            space vec *at = to + k * panel_vectors;                                              \
            NO_UNROLL for (int panel = 0; panel < whole; panel++) {                              \
                for (int v = 0; v < panel_vectors; v++) {                                        \
                    global const stored *part = row + panel * panel_columns + v * WIDTH;         \
                    PREFETCH(part + 4 * down);                                                   \
                    at[panel * panel_step + v] = LOAD_VEC(part);                                 \
                }                                                                                \
            }                                                                                    \
            NO_UNROLL for (int panel = whole; panel < panels; panel++) {                         \
                NO_UNROLL for (int v = 0; v < panel_vectors; v++) {                              \
                    const int j = panel * panel_columns + v * WIDTH;                             \
                    at[panel * panel_step + v] =                                                 \
                        j < columns ? gather(row + j * across, across, columns - j) : (vec)(0);  \
                }                                                                                \
            }                                                                                    \
        }                                                                                        \
    }
