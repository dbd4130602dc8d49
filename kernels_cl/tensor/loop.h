// The main loop of a tile. The kernel first defines how its rows are read: a `Reader`, `fetch`,
// which loads its next step, and `word_of`, which gives a word of the step that was loaded.
//
// Rows go from global memory straight to registers, two steps ahead, and are split there while the
// tensor cores work. Packed lines are copied asynchronously, through STAGES stages of local memory.

INLINE void take_words(Words *a, const Reader *reader) {
    EACH(row, ROWS) EACH(chunk, 8) {
        const uint word = word_of(reader, row, chunk);
        a->of[0][row / 2][2 * chunk + row % 2] = high_part(word);
        if (PLANES == 2) a->of[PLANES - 1][row / 2][2 * chunk + row % 2] = low_part(word);
    }
}

#define COPY_STAGE(stage, wanted)                                                           \
    if (wanted) {                                                                           \
        EACH(plane, PLANES) EACH(i, CEIL_DIV(PLANE_CHUNKS, ITEMS))                          \
            if (PLANE_CHUNKS % ITEMS == 0 || item + i * ITEMS < PLANE_CHUNKS)               \
                START_COPY(memory + (stage) + plane * PLANE_CHUNKS + i * ITEMS + item,      \
                           lines + plane * 8L * columns + i * ITEMS + item);                \
    }                                                                                       \
    lines += PLANES * 8L * columns;                                                         \
    COMMIT_COPIES;

// `lines` is the tile's first line, in a packed operand of this many `columns`. With no steps,
// the sums are left undefined.
INLINE void multiply_tile(Sums *sums, Reader *reader, global const uint4 *lines, int columns,
                          int steps, local uint4 *memory) {
    const uint item = get_local_id(0);
    Words words, next;
    clear(sums);
    EACH(ahead, STAGES - 1) { COPY_STAGE(ahead * STAGE_CHUNKS, ahead < steps) }
    fetch(reader);
    take_words(&words, reader);
    WAIT_FOR_COPIES(STAGES - 2);
    PUBLISH_COPIES;
    if (steps > 1) fetch(reader);
    barrier(CLK_LOCAL_MEM_FENCE);
    int step = 0, stage = 0, spare = (STAGES - 1) * STAGE_CHUNKS;
    NO_UNROLL do {
        start_step(sums, &words, memory, stage);
        take_words(&next, reader);
        WAIT_FOR_COPIES(STAGES - 3);
        PUBLISH_COPIES;
        // Past this, the next stage is whole, and every warp has ended the step before this one.
        barrier(CLK_LOCAL_MEM_FENCE);
        COPY_STAGE(spare, step + STAGES - 1 < steps)
        if (step + 2 < steps) fetch(reader);
        end_step(sums, &words);
        // It is zero. A plain copy gets merged away, and ptxas then waits after each wgmma.
        const uint nothing = WGMMA ? (uint)columns >> 31 : 0;
        EACH(plane, PLANES) EACH(block, BLOCKS) EACH(i, 16)
            words.of[plane][block][i] = next.of[plane][block][i] | nothing;
        spare = stage;
        stage = stage == (STAGES - 1) * STAGE_CHUNKS ? 0 : stage + STAGE_CHUNKS;
    } while (++step < steps);
    barrier(CLK_LOCAL_MEM_FENCE);
}
