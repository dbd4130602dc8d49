// The PTX instructions that a softmax in registers takes. The tests put an emulation in its place.

// What the lane has whose number differs from this one's by these bits.
INLINE float from_lane(float x, int bits) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(bits));
    return x;
}

// Results under the least normal number are 0.
INLINE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

#ifdef FLOAT16
INLINE uint pair_of(float low, float high) {
    uint word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
#endif
