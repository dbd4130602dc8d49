// All the PTX instructions that the tensor kernels use. The tests put an emulation in its place.
//
// The driver compiles OpenCL C for a target that lacks Hopper's own instructions. Those stand in
// PTX comments here, which runtime/retarget.py takes away.

#define HOPPER(instruction) "//sm_90a " instruction "\n"
#define LOCAL_ADDRESS(pointer) ((uint)(size_t)(pointer))

// wgmma swizzles by the bits of an address, so `memory` starts at a multiple of 1,024 bytes.
#define DECLARE_MEMORY(chunks)            \
    local uint4 unaligned[(chunks) + 64]; \
    local ulong signals[2 * STAGES];      \
    local ulong arrivals;                 \
    local uint4 *memory = unaligned + (-LOCAL_ADDRESS(unaligned) & 1023) / 16;

#define PREFETCH(pointer) asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer))

// A chunk that doesn't exist isn't read, and arrives as zeros.
#define START_COPY(to, from, exists)                            \
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" \
                 ::"r"(LOCAL_ADDRESS(to)), "l"(from), "r"((exists) ? 16 : 0))
#define START_HALF_COPY(to, from, exists)                       \
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" \
                 ::"r"(LOCAL_ADDRESS(to)), "l"(from), "r"((exists) ? 8 : 0))
#define COMMIT_COPIES asm volatile("cp.async.commit_group;" ::: "memory")
#define WAIT_FOR_COPIES(left) asm volatile("cp.async.wait_group %0;" ::"n"(left) : "memory")

#ifdef FLOAT16
INLINE uint pair_of(float low, float high) {
    uint word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
#endif

// Results under the least normal number are 0.
INLINE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE void replace_if(global ulong *word, ulong old, ulong next) {
    asm volatile("{ .reg .b64 x; atom.global.cas.b64 x, [%0], %1, %2; }"
                 ::"l"(word), "l"(old), "l"(next) : "memory");
}

// Gives the old count. Whoever counts later sees what this work-item saw.
INLINE ulong count_up(global ulong *word) {
    ulong old;
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;" : "=l"(old) : "l"(word) : "memory");
    return old;
}

#if WGMMA

// Shows this work-item's stores to local memory to bulk copies and the tensor cores.
#define PUBLISH_STORES asm volatile("fence.proxy.async.shared::cta;" ::: "memory")

// A signal ends a round when it has had `count` arrivals, and all the bytes that they announced.
#define INIT_SIGNAL(signal, count)                                                       \
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(LOCAL_ADDRESS(signal)), \
                 "n"(count) : "memory")
#define ARRIVE(signal) \
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(LOCAL_ADDRESS(signal)) : "memory")
// Once all the copies that this work-item has started have landed.
#define ARRIVE_WITH_COPIES(signal)                                     \
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" \
                 ::"r"(LOCAL_ADDRESS(signal)) : "memory")
#define EXPECT_BYTES(signal, bytes)                                       \
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" \
                 ::"r"(LOCAL_ADDRESS(signal)), "n"(bytes) : "memory")
#define START_BULK_COPY(to, from, bytes, signal)                                     \
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes" \
                 " [%0], [%1], %2, [%3];"                                            \
                 ::"r"(LOCAL_ADDRESS(to)), "l"(from), "n"(bytes), "r"(LOCAL_ADDRESS(signal)) \
                 : "memory")

// Until the signal has ended an even round, or with `odd`, an odd one.
INLINE void wait_for(local ulong *signal, uint odd) {
    asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
                 " @!p bra AGAIN; }" ::"r"(LOCAL_ADDRESS(signal)), "r"(odd) : "memory");
}

// Barriers 1 and 2, at which 128 work-items wait until the other 128 have arrived.
#define WAIT_FOR_TURN(side) asm volatile("bar.sync %0, 256;" ::"r"(1 + (side)) : "memory")
#define GIVE_TURN(side) asm volatile("bar.arrive %0, 256;" ::"r"(1 + (side)) : "memory")

#define START_PRODUCTS asm volatile(HOPPER("wgmma.fence.sync.aligned;") ::: "memory")
#define COMMIT_PRODUCTS asm volatile(HOPPER("wgmma.commit_group.sync.aligned;") ::: "memory")
#define WAIT_FOR_PRODUCTS(left) \
    asm volatile(HOPPER("wgmma.wait_group.sync.aligned " #left ";") ::: "memory")

// The compiler doesn't know that wgmma goes on using its registers, and mustn't move code past it.
#define HOLD_WORD(x) asm volatile("" : "+r"(x)::"memory")
#define HOLD_SUM(x) asm volatile("" : "+f"(x)::"memory")

// Of the lines from memory[at]: their address, 8,192 bytes between blocks of 64, 1,024 between
// eights, and the 128-byte swizzle.
INLINE ulong described(local const uint4 *memory, uint at) {
    const uint place = ((LOCAL_ADDRESS(memory) & 0x3ffff) / 16 | 512 << 16) + at;
    return place | 64UL << 32 | 1UL << 62;
}

// d = a × two chunks of each of TILE_N lines from memory[at], plus d if `add`.
INLINE void multiply_lines(float *d, const uint *a, local const uint4 *memory, uint at, int add) {
    const ulong b = described(memory, at);
    // {wgmma}
}

// d += a × 16 lines from memory[at], each of which has one term of 64 columns. There are WIDTH.
INLINE void multiply_turned(float *d, const uint *a, local const uint4 *memory, uint at) {
    const ulong b = described(memory, at);
    // {turned wgmma}
}

// d += a × b, with both in local memory. Bit 0 of `turned` is for a, and bit 1 for b: each of its
// lines then has one term of 64 rows or columns.
INLINE void multiply_blocks(float *d, local const uint4 *memory, uint a_at, uint b_at,
                            const int turned) {
    const ulong a = described(memory, a_at), b = described(memory, b_at);
    // {staged wgmma}
}

#else

#define PUBLISH_STORES

#ifdef FLOAT16
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#else
#define MMA "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
#endif

// Each lane names a chunk. b[i] gets word lane % 4 of the one that lane 8 i + lane / 4 named.
INLINE void share_chunks(uint *b, local const uint4 *chunk) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                 : "r"(LOCAL_ADDRESS(chunk))
                 : "memory");
}

// d += a × b, for 16 rows, 8 columns and 8 words.
INLINE void multiply_words(float *d, const uint *a, const uint *b) {
    asm volatile(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

#endif
