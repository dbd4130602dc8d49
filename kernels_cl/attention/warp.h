// The PTX instructions that a softmax in registers takes. The tests put an emulation in its place.

// What the lane has whose number differs from this one's by these bits.
INLINE float from_lane(float x, int bits) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(bits));
    return x;
}

INLINE bool in_any_lane(bool holds) {
    uint lanes;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }"
                 : "=r"(lanes) : "r"((uint)holds));
    return lanes;
}

// Rounded, and not fused with a sum.
INLINE float product_of(float x, float y) {
    asm("mul.rn.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}
