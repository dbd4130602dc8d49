// Brings packed lines into local memory, a step to a stage, LEAD steps ahead of their use.
//
// With wgmma, one work-item starts bulk copies, and each stage has two signals: that it is full,
// and that all warps have done with it. No barrier then holds the warps in step, so some multiply
// while the others prepare their rows. With mma, every work-item copies, and a barrier ends a step.

typedef struct {
    global const uint4 *lines;
    long plane;
    int steps;
    local uint4 *memory;
    local ulong *signals;
} Feed;

// A shorter one lets a warp get further ahead of the others.
#ifndef LEAD
#define LEAD (STAGES - 1)
#endif

#define STAGE_OF(step) ((uint)(step) % STAGES * STAGE_CHUNKS)

#if WGMMA

#define FULL(feed, step) ((feed)->signals + (uint)(step) % STAGES)
#define EMPTY(feed, step) (FULL(feed, step) + STAGES)
#define ROUND_OF(step) ((uint)(step) / STAGES % 2)

// A new signal counts as having ended the round before its first.
INLINE void fill(Feed *feed, int step) {
    if (get_local_id(0) == 0 && step < feed->steps) {
        wait_for(EMPTY(feed, step), !ROUND_OF(step));
        EXPECT_BYTES(FULL(feed, step), 16 * STAGE_CHUNKS);
        EACH(plane, PLANES)
            START_BULK_COPY(feed->memory + STAGE_OF(step) + plane * PLANE_CHUNKS,
                            feed->lines + plane * feed->plane, 16 * PLANE_CHUNKS, FULL(feed, step));
    }
    feed->lines += PLANES * feed->plane;
}

INLINE void acquire(const Feed *feed, int step) { wait_for(FULL(feed, step), ROUND_OF(step)); }

INLINE void release(const Feed *feed, int step) {
    if (get_local_id(0) % 32 == 0) ARRIVE(EMPTY(feed, step));
}

#else

INLINE void fill(Feed *feed, int step) {
    const uint item = get_local_id(0);
    if (step < feed->steps) {
        EACH(plane, PLANES) EACH(i, CEIL_DIV(PLANE_CHUNKS, ITEMS))
            if (PLANE_CHUNKS % ITEMS == 0 || item + i * ITEMS < PLANE_CHUNKS)
                START_COPY(feed->memory + STAGE_OF(step) + plane * PLANE_CHUNKS + i * ITEMS + item,
                           feed->lines + plane * feed->plane + i * ITEMS + item, true);
    }
    feed->lines += PLANES * feed->plane;
    COMMIT_COPIES;
}

// Past this, the step's stage is whole, and every warp has ended the step before.
INLINE void acquire(const Feed *feed, int step) {
    WAIT_FOR_COPIES(STAGES - 2);
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void release(const Feed *feed, int step) {}

#endif

// `lines` is the tile's first line, in a packed operand of this many `columns`.
INLINE Feed open_feed(global const uint4 *lines, int columns, int steps, local uint4 *memory,
                      local ulong *signals) {
    Feed feed = {lines, 8L * columns, steps, memory, signals};
#if WGMMA
    if (get_local_id(0) == 0) {
        EACH(stage, STAGES) {
            INIT_SIGNAL(FULL(&feed, stage), 1);
            INIT_SIGNAL(EMPTY(&feed, stage), WARPS);
        }
        PUBLISH_STORES;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    EACH(step, LEAD) fill(&feed, step);
    return feed;
}
