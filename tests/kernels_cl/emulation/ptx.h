// kernels_cl/tensor/ptx.h in plain C, after NVIDIA's description of each instruction.
//
// It is as unkind as the hardware may be. A copy spoils its target at once, and lands only when it
// is waited for. wgmma must find the same operands when it is issued and when it is waited for. An
// instruction's sum keeps 25 bits after its largest term's first, and is then cut to float32.

static uint4 shared[224 * 64] __attribute__((aligned(1024)));

typedef struct {
    float *d;
    const uint *a, *b;
    int add;
    ulong digest;
    bool is_staged;
    int turned, columns;
} Operands;

static struct {
    int started, landed, groups, ends[16], issued, committed, earlier;
    uint2 *to[512], values[512];
    Operands operands[32];
} lanes[MOST_ITEMS];

#define ME lanes[item_now]
#define WARP (lanes + item_now)

typedef struct {
    int count, arrived, bytes, rounds, copies, pending[MOST_ITEMS];
    struct { void *to; const void *from; int bytes; } copy[2];
} Signal;

static Signal all_signals[32];
static int at_turn[2];

#define DECLARE_MEMORY(chunks)                                   \
    uint4 *memory = shared;                                      \
    static ulong signals[2 * STAGES], arrivals;                  \
    ME.started = ME.landed = ME.groups = ME.issued = 0;          \
    if (item_now == 0) {                                         \
        memset(shared, 0xff, sizeof(uint4) * (chunks));          \
        for (int i = 0; i < 2 * STAGES; i++) signals[i] = i;     \
        faults += (at_turn[0] | at_turn[1]) % 256 != 0;          \
    }

#define INIT_SIGNAL(signal, count) all_signals[*(signal)] = (Signal){count}

static void end_round(Signal *s) {
    if (s->arrived == s->count && !s->bytes) s->arrived = 0, s->rounds++;
}

static void EXPECT_BYTES(const ulong *signal, int bytes) {
    Signal *s = all_signals + *signal;
    s->bytes += bytes;
    faults += ++s->arrived > s->count;
    end_round(s);
}

#define ARRIVE(signal) EXPECT_BYTES(signal, 0)

static void START_BULK_COPY(uint4 *to, const uint4 *from, int bytes, const ulong *signal) {
    Signal *s = all_signals + *signal;
    s->copy[s->copies].to = to, s->copy[s->copies].from = from, s->copy[s->copies++].bytes = bytes;
    memset(to, 0xff, bytes);
}

static void land(uint item, int end) {
    for (int *n = &lanes[item].landed; *n < end; ++*n)
        *lanes[item].to[*n % 512] = lanes[item].values[*n % 512];
}

static void ARRIVE_WITH_COPIES(const ulong *signal) {
    Signal *s = all_signals + *signal;
    faults += s->pending[item_now] > 0;
    s->pending[item_now] = 1 + ME.started, moves++;
}

static void wait_for(const ulong *signal, uint odd) {
    Signal *s = all_signals + *signal;
    while (s->rounds % 2 == odd) {
        for (uint item = 0; item < MOST_ITEMS; item++)
            if (s->pending[item]) land(item, s->pending[item] - 1), s->pending[item] = 0, ARRIVE(signal);
        if (!s->copies && s->rounds % 2 == odd) pause_as(WAITING);
        while (s->copies) {
            const int i = --s->copies;
            memcpy(s->copy[i].to, s->copy[i].from, s->copy[i].bytes);
            s->bytes -= s->copy[i].bytes;
            end_round(s);
        }
    }
    moves++;
}

#define GIVE_TURN(side) at_turn[side]++

static void WAIT_FOR_TURN(int side) {
    const int round = at_turn[side]++ / 256;
    for (moves++; at_turn[side] / 256 == round;) pause_as(WAITING);
    moves++;
}

#define PREFETCH(pointer) (void)*(volatile const element *)(pointer)

static void START_HALF_COPY(uint2 *to, const void *from, bool exists) {
    ME.to[ME.started % 512] = to;
    ME.values[ME.started++ % 512] = exists ? *(const uint2 *)from : (uint2){0};
    memset(to, 0xff, sizeof *to);
}

static void START_COPY(uint4 *to, const void *from, bool exists) {
    const uint4 chunk = exists ? *(const uint4 *)from : (uint4){0};
    for (int n = 0; n < 2; n++) START_HALF_COPY((uint2 *)to + n, (const uint2 *)&chunk + n, true);
}

#define COMMIT_COPIES ME.ends[ME.groups++ % 16] = ME.started

static void WAIT_FOR_COPIES(int left) {
    if (ME.groups > left) land(item_now, ME.ends[(ME.groups - left - 1) % 16]);
}

#define PUBLISH_STORES
#define START_PRODUCTS
#define COMMIT_PRODUCTS ME.earlier = ME.committed, ME.committed = ME.issued
#define HOLD_WORD(x)
#define HOLD_SUM(x)

#ifdef FLOAT16
static uint pair_of(float low, float high) {
    half pair[2];
    vstore_half(low, 0, pair), vstore_half(high, 1, pair);
    return *(uint *)pair;
}

#endif

static float power_of_two(float x) { return x < -126 ? 0 : exp2f(x); }

static void replace_if(ulong *word, ulong old, ulong new) { *word = *word == old ? new : *word; }
static ulong count_up(ulong *word) { return (*word)++; }

static double term_of(const uint *words, int k) {
    if (PER_WORD == 2) return vload_half(k, (const half *)words);
    return as_float(words[k] & 0xffffe000u);
}

static float add_products(float c, const double *row, const double *column) {
    double terms[8 * PER_WORD + 1], top = 0, sum = 0;
    for (int k = 0; k <= 8 * PER_WORD; k++) {
        sum += terms[k] = k < 8 * PER_WORD ? row[k] * column[k] : c;
        top = fabs(terms[k]) > top ? fabs(terms[k]) : top;
    }
    if (top == 0 || !isfinite(sum)) return sum;
    const double unit =
        REINTERPRET(ulong, double, REINTERPRET(double, ulong, top) >> 52 << 52) / (1 << 25);
    const double scale = 1 / unit;
    long units = 0;
    for (int k = 0; k <= 8 * PER_WORD; k++) units += (long)(terms[k] * scale);
    return REINTERPRET(ulong, double, REINTERPRET(double, ulong, units * unit) >> 29 << 29);
}

// Lane 4 g + t has words t and t + 4 of rows g and g + 8, as (g, t), (g + 8, t), (g, t + 4) and
// (g + 8, t + 4). Of every eight columns, its sums are for those rows in turn, at 2 t and 2 t + 1.
static void multiply(int index, uint a[][8], uint b[][8], int count) {
    double rows[16][8 * PER_WORD], column[8 * PER_WORD];
    for (int row = 0; row < 16; row++) {
        uint words[8];
        for (int k = 0; k < 8; k++)
            words[k] = a ? a[row][k] : WARP[row % 8 * 4 + k % 4].operands[index].a[k / 4 * 2 + row / 8];
        for (int k = 0; k < 8 * PER_WORD; k++) rows[row][k] = term_of(words, k);
    }
    for (int n = 0; n < count; n++) {
        for (int k = 0; k < 8 * PER_WORD; k++) column[k] = term_of(b[n], k);
        for (int row = 0; row < 16; row++) {
            const Operands own = WARP[row % 8 * 4 + n % 8 / 2].operands[index];
            float *d = own.d + n / 8 * 4 + row / 8 * 2 + n % 2;
            *d = add_products(own.add ? *d : 0, rows[row], column);
        }
    }
}

// Row n starts 128 n bytes after `lines`. Where they are turned, term k of 64 rows does, and the
// next 64 follow after 8,192 bytes. Bits 7 to 9 of an address flip its bits 4 to 6.
static ulong read_lines(uint to[][8], const uint *lines, bool turned, int first, int count) {
    ulong digest = 0;
    for (int n = first; n < first + count; n++) {
        for (int k = 0; k < 16; k++) {
            const size_t address =
                (size_t)lines + (turned ? n / 64 * 8192 + 128 * k + n % 64 * 2 : 128 * n + 2 * k);
            ushort *part = (ushort *)to[n - first] + k;
            digest = 31 * digest + (*part = *(const ushort *)(address ^ (address >> 3 & 0x70)));
        }
    }
    return digest;
}

static ulong read_both(uint a[][8], uint b[][8], const Operands own) {
    const ulong digest = read_lines(b, own.b, own.turned & 2, 0, own.columns);
    if (!own.is_staged) return digest;
    return digest + read_lines(a, own.a, own.turned & 1, item_now / 32 % 4 * 16, 16);
}

static void issue(Operands own) {
    uint a[16][8], b[256][8];
    own.columns = own.columns ? own.columns : TILE_N;
    own.digest = item_now % 32 ? 0 : read_both(a, b, own);
    ME.operands[ME.issued++] = own;
}

static void multiply_lines(float *d, const uint *a, const uint4 *memory, uint at, int add) {
    issue((Operands){d, a, &memory[at].x, add});
}

#ifdef WIDTH
static void multiply_turned(float *d, const uint *a, const uint4 *memory, uint at) {
    issue((Operands){d, a, &memory[at].x, 1, .turned = 2, .columns = WIDTH});
}
#endif

static void multiply_blocks(float *d, const uint4 *memory, uint a_at, uint b_at, int turned) {
    issue((Operands){d, &memory[a_at].x, &memory[b_at].x, 1, .is_staged = true, .turned = turned});
}

static void wgmma(void) {
    uint a[16][8], b[256][8];
    for (int index = 0; index < ME.earlier; index++) {
        faults += read_both(a, b, ME.operands[index]) != ME.operands[index].digest;
        multiply(index, ME.operands[index].is_staged ? a : NULL, b, ME.operands[index].columns);
    }
}

// For all groups of products, or for all but the last.
static void WAIT_FOR_PRODUCTS(int left) {
    if (!left) ME.earlier = ME.committed;
    as_warp(wgmma);
    ME.committed = ME.issued -= ME.earlier;
    memmove(ME.operands, ME.operands + ME.earlier, ME.issued * sizeof(Operands));
    ME.earlier = 0;
}

// Lanes 8 i to 8 i + 7 name the rows of matrix i. Lane 4 g + t gets word t of each one's row g.
static void ldmatrix(void) {
    for (int lane = 0; lane < 32; lane++)
        for (int i = 0; i < 4; i++)
            ((uint *)WARP[lane].operands->a)[i] = WARP[8 * i + lane / 4].operands->b[lane % 4];
}

static void share_chunks(uint *b, const uint4 *chunk) {
    *ME.operands = (Operands){.a = b, .b = &chunk->x};
    as_warp(ldmatrix);
}

// Lane 4 g + t has words t and t + 4 of column g.
static void mma(void) {
    uint b[8][8];
    for (int n = 0; n < 8; n++)
        for (int k = 0; k < 8; k++) b[n][k] = WARP[4 * n + k % 4].operands->b[k / 4];
    multiply(0, NULL, b, 8);
}

static void multiply_words(float *d, const uint *a, const uint *b) {
    *ME.operands = (Operands){d, a, b, 1};
    as_warp(mma);
}
