// exp, tanh and erf of the type `V`, named by `F`. A CPU runtime's own are calls, some of them lane
// by lane, so `POLYNOMIALS` replaces them for vectors of float32, with `intv` as wide. Each is a
// weighted minimax fit, to under 5e-9.

#if POLYNOMIALS

// 2ⁿ × exp(r), with |r| at most ln(2) / 2. The power is applied in halves, to reach subnormals.
INLINE V F(exp)(V x) {
    const intv vanishes = x < (V)(-104);
    x = vanishes ? (V)(0) : x > (V)(89) ? (V)(89) : x;
    const V shifted = x * M_LOG2E_F + 0x1.8p23f, n = shifted - 0x1.8p23f;
    const V r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    const V tail =
        (((0.00139503286f * r + 0.0083688451f) * r + 0.0416662097f) * r + 0.166665196f) * r + 0.5f;
    const intv power = JOIN(as_int, WIDTH)(shifted) - 0x4b400000, part = power >> 1;
    const V result = (tail * (r * r) + r + 1.0f) * JOIN(as_float, WIDTH)((part + 127) << 23) *
                     JOIN(as_float, WIDTH)((power - part + 127) << 23);
    return vanishes ? (V)(0) : result;
}

INLINE V F(tanh)(V x) {
    const V s = x * x, size = x < (V)(0) ? -x : x;
    const V tail =
        (((-0.00572146801f * s + 0.0206550602f) * s - 0.053745091f) * s + 0.133315146f) * s -
        0.333332837f;
    const V far = 1.0f - 2.0f / (F(exp)(size + size) + 1.0f);
    return size < (V)(0.625f) ? tail * s * x + x : x < (V)(0) ? -far : far;
}

// From 1 up, the polynomial is for the logarithm of 1 - erf. At 4, erf rounds to 1.
INLINE V F(erf)(V x) {
    const V s = x * x, size = x < (V)(0) ? -x : x, a = size > (V)(4) ? (V)(4) : size;
    V near = ((7.88905163e-05f * s - 0.000802082126f) * s + 0.00518953288f) * s - 0.0268544443f;
    near = ((near * s + 0.112836003f) * s - 0.37612626f) * s + 0.128379166f;
    V far = ((0.000166699392f * a - 0.0027607868f) * a + 0.0211142302f) * a - 0.101641744f;
    far = 1.0f - F(exp)(((far * a - 0.639780283f) * a - 1.12613356f) * a - 0.000570106786f);
    return size < (V)(1) ? near * x + x : x < (V)(0) ? -far : far;
}

#else

INLINE V F(exp)(V x) { return exp(x); }
INLINE V F(tanh)(V x) { return tanh(x); }
INLINE V F(erf)(V x) { return erf(x); }

#endif
