// The weight of a score on a CPU, from which the top one has been taken.

// For x <= 0. Weights under the least normal number are dropped, since they would be slow.
INLINE vec weight_of(vec x) {
#ifdef FLOAT64
    return exp(x);
#else
    const vec shifted = x * M_LOG2E_F + 0x1.8p23f, n = shifted - 0x1.8p23f;
    const vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    vec e = ((0.00139503286f * r + 0.0083688451f) * r + 0.0416662097f) * r + 0.166665196f;
    e = ((e * r + 0.5f) * r + 1.0f) * r + 1.0f;
    const ivec power = (JOIN(as_int, WIDTH)(shifted) + 127) << 23;
    return x < (vec)(-87) ? (vec)(0) : e * JOIN(as_float, WIDTH)(power);
#endif
}
