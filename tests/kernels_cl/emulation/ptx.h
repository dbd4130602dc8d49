// kernels_cl/tensor/ptx.h in plain C, after NVIDIA's description of each instruction.
//
// It is as unkind as the hardware may be. A copy spoils its target at once, and lands only when it
// is waited for. wgmma must find the same operands when it is issued and when it is waited for. An
// instruction's sum keeps 25 bits after its largest term's first, and is then cut to float32.

static uint4 shared[200 * 64] __attribute__((aligned(1024)));

typedef struct {
    float *d;
    const uint *a, *b;
    int add;
    ulong digest;
} Operands;

static struct {
    int started, landed, groups, ends[8], issued;
    uint4 *to[256], values[256];
    Operands operands[32];
} lanes[MOST_ITEMS];

#define ME lanes[item_now]
#define WARP (lanes + item_now)

typedef struct {
    int count, arrived, bytes, rounds, copies;
    struct { void *to; const void *from; int bytes; } copy[2];
} Signal;

static Signal all_signals[16];
static int at_turn[2];

#define DECLARE_MEMORY(chunks)                                   \
    uint4 *memory = shared;                                      \
    static ulong signals[2 * STAGES];                            \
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

static void wait_for(const ulong *signal, uint odd) {
    Signal *s = all_signals + *signal;
    while (s->rounds % 2 == odd) {
        if (!s->copies) pause_as(WAITING);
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

static void START_COPY(uint4 *to, const uint4 *from) {
    ME.to[ME.started % 256] = to;
    ME.values[ME.started++ % 256] = *from;
    memset(to, 0xff, sizeof *to);
}

#define COMMIT_COPIES ME.ends[ME.groups++ % 8] = ME.started

static void WAIT_FOR_COPIES(int left) {
    for (; ME.groups > left && ME.landed < ME.ends[(ME.groups - left - 1) % 8]; ME.landed++)
        *ME.to[ME.landed % 256] = ME.values[ME.landed % 256];
}

#define PUBLISH_STORES
#define START_PRODUCTS
#define COMMIT_PRODUCTS
#define HOLD_WORD(x)
#define HOLD_SUM(x)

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
static void multiply(int index, uint b[][8], int count) {
    double rows[16][8 * PER_WORD], column[8 * PER_WORD];
    for (int row = 0; row < 16; row++) {
        uint words[8];
        for (int k = 0; k < 8; k++)
            words[k] = WARP[row % 8 * 4 + k % 4].operands[index].a[k / 4 * 2 + row / 8];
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

// Column n starts 128 n bytes after `lines`. Bits 7 to 9 of an address flip its bits 4 to 6.
static ulong read_lines(uint b[][8], const uint *lines) {
    ulong digest = 0;
    for (int n = 0; n < TILE_N; n++) {
        for (int k = 0; k < 8; k++) {
            const size_t address = (size_t)lines + 128 * n + 4 * k;
            digest = 31 * digest + (b[n][k] = *(const uint *)(address ^ (address >> 3 & 0x70)));
        }
    }
    return digest;
}

static void multiply_lines(float *d, const uint *a, const uint4 *memory, uint at, int add) {
    const uint4 *lines = memory + at;
    uint b[TILE_N][8];
    const ulong digest = item_now % 32 ? 0 : read_lines(b, &lines->x);
    ME.operands[ME.issued++] = (Operands){d, a, &lines->x, add, digest};
}

static void wgmma(void) {
    uint b[TILE_N][8];
    for (int index = 0; index < ME.issued; index++) {
        faults += read_lines(b, ME.operands[index].b) != ME.operands[index].digest;
        multiply(index, b, TILE_N);
    }
}

#define WAIT_FOR_PRODUCTS as_warp(wgmma), ME.issued = 0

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
    multiply(0, b, 8);
}

static void multiply_words(float *d, const uint *a, const uint *b) {
    *ME.operands = (Operands){d, a, b, 1};
    as_warp(mma);
}
