// How CPU kernels share out a product. A work-group is one work-item, and takes whole tasks: a
// block of block_m × block_n results over one split of k, which it sums block_k terms at a time.

typedef struct {
    int block_m, block_n, block_k, tasks;
} Blocking;

typedef struct {
    int batch, split, row0, column0, k0, rows, columns, depth;
} Task;

INLINE Task task_of(int index, const Product p, const Blocking blocking) {
    const int blocks_m = CEIL_DIV(p.m, blocking.block_m);
    const int blocks_n = CEIL_DIV(p.n, blocking.block_n);
    const int layer = index / blocks_m / blocks_n;
    Task task;
    task.batch = layer / p.splits;
    task.split = layer % p.splits;
    task.row0 = index % blocks_m * blocking.block_m;
    task.column0 = index / blocks_m % blocks_n * blocking.block_n;
    task.k0 = task.split * p.split_k;
    task.rows = MIN(blocking.block_m, p.m - task.row0);
    task.columns = MIN(blocking.block_n, p.n - task.column0);
    task.depth = MIN(p.split_k, p.k - task.k0);
    return task;
}

#define FOR_EACH_TASK(index) \
    NO_UNROLL for (int index = get_group_id(0); index < blocking.tasks; index += get_num_groups(0))

// Hands on `count` sums of one row, WIDTH at most: as partial sums, or through the epilogue.
#define DELIVER(sum, row, column, count)                                                    \
    do {                                                                                    \
        if (p.splits > 1) {                                                                 \
            Lanes lanes;                                                                    \
            lanes.whole = (sum);                                                            \
            NO_UNROLL for (int l = 0; l < MIN(count, WIDTH); l++)                           \
                PARTIAL_AT(row, column)[l] = lanes.lane[l];                                 \
        } else {                                                                            \
            FINISH(sum, row, column, count);                                                \
        }                                                                                   \
    } while (0)
