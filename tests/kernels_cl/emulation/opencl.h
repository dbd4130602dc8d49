// As much of OpenCL C as the tensor kernels use, in plain C. A work-item is a coroutine.
//
// Each warp runs alone until it has to wait, so one that lacks a wait is seen to race.

#include <setjmp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <tgmath.h>
#include <ucontext.h>

#define kernel static
#define global
#define local
#define M_LOG2E_F ((float)M_LOG2E)
#define M_SQRT1_2_F ((float)M_SQRT1_2)

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;
typedef _Float16 half;

#define VECTOR(name, type, members, count) \
    typedef struct __attribute__((aligned(count * 4))) { type members; } name;
#define XY x, y
#define XYZW x, y, z, w
VECTOR(uint2, uint, XY, 2) VECTOR(uint4, uint, XYZW, 4)
VECTOR(float2, float, XY, 2) VECTOR(float4, float, XYZW, 4)
#define MAKE(type, ...) ((type){__VA_ARGS__})

#define REINTERPRET(from, to, x) ((union { from given; to taken; }){x}.taken)
#define as_uint(x) REINTERPRET(float, uint, x)
#define as_float(x) REINTERPRET(uint, float, x)
#define vload_half(index, p) ((float)(p)[index])
#define vstore_half(x, index, p) ((p)[index] = (x))
#define FOUR(load, p) (float4){load(0, p), load(1, p), load(2, p), load(3, p)}
#define vload_half4(index, p) FOUR(vload_half, p)
#define vload_bfloat4(index, p) FOUR(vload_bfloat, p)
#define vstore_half4(x, index, p) abort()
#define vstore_bfloat4(x, index, p) abort()

enum { MOST_ITEMS = 512, STACK_BYTES = 1 << 16 };
enum { FRESH, READY, WAITING, AT_WARP, AT_BARRIER, ENDED };

static uint group_now, item_now;
static int states[MOST_ITEMS];
static long moves;
static jmp_buf scheduler, paused[MOST_ITEMS];
static void (*body)(void), (*for_warp[MOST_ITEMS / 32])(void);

#define get_group_id(axis) group_now
#define get_local_id(axis) item_now

static __attribute__((noinline)) void pause_as(int state) {
    states[item_now] = state;
    moves += state != WAITING;
    if (!_setjmp(paused[item_now])) _longjmp(scheduler, 1);
}

#define barrier(fence) pause_as(AT_BARRIER)

// `operation` runs once, when all of the warp's lanes have got here.
static void as_warp(void (*operation)(void)) {
    for_warp[item_now / 32] = operation;
    pause_as(AT_WARP);
}

static void start_item(void) {
    body();
    pause_as(ENDED);
}

static __attribute__((noinline)) void resume_item(void) {
    static char stacks[MOST_ITEMS][STACK_BYTES];
    static ucontext_t context;
    if (_setjmp(scheduler)) return;
    if (states[item_now] != FRESH) _longjmp(paused[item_now], 1);
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[item_now];
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, start_item, 0);
    setcontext(&context);
}

static int faults;

// If these work-items are all in this state, they may go on.
static bool let_go(uint first, uint count, int state) {
    for (uint item = first; item < first + count; item++)
        if (states[item] != state) return false;
    for (uint item = first; item < first + count; item++) states[item] = READY;
    return true;
}

static void run_group(uint items) {
    memset(states, FRESH, sizeof states);
    while (!faults && !let_go(0, items, ENDED)) {
        const long before = moves;
        for (uint first = 0; first < items;) {
            for (item_now = first; item_now < first + 32; item_now++)
                if (states[item_now] < AT_WARP) resume_item();
            item_now = first;
            if (let_go(first, 32, AT_WARP)) for_warp[first / 32]();
            else first += 32;
        }
        faults += !let_go(0, items, AT_BARRIER) && moves == before;
    }
}

// Gives the number of breaches of the hardware's rules.
static int run_groups(void (*entry)(void), uint groups, uint items) {
    body = entry, faults = 0;
    for (group_now = 0; group_now < groups; group_now++) run_group(items);
    return faults;
}
