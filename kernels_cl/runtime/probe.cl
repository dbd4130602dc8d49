// A real launch that shows a runtime to work, and says what its compiler targets. That can be less
// than the device reports: an LLVM that is older than the CPU falls back to one that it knows.

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void probe(global float *out) {
#if defined(__AVX512F__)
    out[0] = 64, out[1] = 32;
#elif defined(__AVX__)
    out[0] = 32, out[1] = 16;
#elif defined(__SSE2__)
    out[0] = 16, out[1] = 16;
#elif defined(__aarch64__)
    out[0] = 16, out[1] = 32;
#endif
    vstore4(exp(vload4(1, out)), 1, out);

    // A rasteriser guards itself against endless loops by ending long ones.
    const int wanted = out[2];
    int turns = 0;
    for (float x = out[3]; turns < wanted && x < 2; turns++) x = x * x + 0.125f;
    out[2] = turns < wanted ? turns : 0;
}
