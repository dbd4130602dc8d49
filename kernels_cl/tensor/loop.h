// The main loop of a tile. The kernel first defines how its rows are read: a `Reader`, `fetch`,
// which loads its next step, and `word_of`, which gives a word of the step that was loaded.
//
// Rows go from global memory straight to registers, a step ahead. They are split at the top of the
// loop: anywhere after the products, ptxas moves the split, and its wait, to before them.
//
// Two warpgroups take turns, so that one multiplies while the other splits.

#define IN_TURNS (WGMMA && WARPS == 8)

INLINE void multiply_tile(Sums *sums, Reader *reader, Feed *feed) {
    if (feed->steps <= 0) return;
    fetch(reader);
#if IN_TURNS
    const uint side = get_local_id(0) / 128;
    if (side) GIVE_TURN(0);
#endif
    int step = 0;
    NO_UNROLL do {
        Words a;
        EACH(row, ROWS) EACH(chunk, 8) {
            const uint word = word_of(reader, row, chunk);
            a.of[0][row / 2][2 * chunk + row % 2] = high_part(word);
            if (PLANES == 2) a.of[PLANES - 1][row / 2][2 * chunk + row % 2] = low_part(word);
        }
        if (step + 1 < feed->steps) fetch(reader);
        acquire(feed, step);
#if IN_TURNS
        hold(sums, &a);
        WAIT_FOR_TURN(side);
#endif
        start_step(sums, &a, feed->memory, STAGE_OF(step), true);
#if IN_TURNS
        if (!side || step + 1 < feed->steps) GIVE_TURN(1 - side);
#endif
        fill(feed, step + LEAD);
        end_step(sums, &a, true);
        release(feed, step);
    } while (++step < feed->steps);
}
