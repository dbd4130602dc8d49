// The smooth activations on many vectors at once. Each is one long chain, and in a loop with
// nothing else, a core overlaps several. `values` has room for a multiple of four.

#define FOURFOLD UNROLL for (int i = 0; i < 4; i++)

OUT_OF_LINE void activate_all(vec *values, int count, const Epilogue *e) {
#if POLYNOMIALS
    // An exponential that is added to 1 needs no subnormal numbers, which halves its work.
    if (e->activation == SILU) {
        NO_UNROLL for (; count > 0; count -= 4, values += 4) {
            vec r[4], shifted[4], n[4], sum[4];
            FOURFOLD r[i] = clip(-values[i], -80, 89);
            FOURFOLD shifted[i] = r[i] * M_LOG2E_F + (0x1.8p23f + 127);
            FOURFOLD n[i] = shifted[i] - (0x1.8p23f + 127);
            FOURFOLD r[i] = (r[i] - n[i] * 0.693359375f) + n[i] * 2.12194440e-4f;
            FOURFOLD sum[i] = (0.00139503286f * r[i] + 0.0083688451f) * r[i] + 0.0416662097f;
            FOURFOLD sum[i] = (sum[i] * r[i] + 0.166665196f) * r[i] + 0.5f;
            FOURFOLD sum[i] = (sum[i] * r[i] + 1.0f) * r[i] + 1.0f;
            FOURFOLD n[i] = JOIN(as_float, WIDTH)(JOIN(as_int, WIDTH)(shifted[i]) << 23);
            FOURFOLD values[i] /= sum[i] * n[i] + 1.0f;
        }
        return;
    }
#endif
    if (e->activation == GELU)
        NO_UNROLL for (int i = 0; i < count; i++) values[i] = gelu(values[i]);
    else
        NO_UNROLL for (int i = 0; i < count; i++) values[i] = activate(values[i], *e);
}
