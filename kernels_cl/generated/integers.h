// The functions of integers that are more than an operator. It follows access.h.
// As in NumPy, a division by zero gives zero, and a shift by too much leaves only the sign.

#define BITS ((V)(8 * sizeof(HELD)))

INLINE V F(sign)(V x) { return x > (V)(0) ? (V)(1) : x < (V)(0) ? (V)(-1) : x; }

// A CPU traps on a division by zero, and on one of the least integer by -1.
INLINE V F(harmless)(V a, V b) {
    return (b == (V)(0)) | ((a == (V)(LEAST)) & (b == (V)(-1))) ? (V)(1) : b;
}

INLINE V F(fmod)(V a, V b) { return a % F(harmless)(a, b); }

INLINE V F(remainder)(V a, V b) {
    const V rest = F(fmod)(a, b);
    return (rest != (V)(0)) & ((rest < (V)(0)) != (b < (V)(0))) ? rest + b : rest;
}

INLINE V F(floor_divide)(V a, V b) {
    const V whole = a / F(harmless)(a, b);
    return b == (V)(0) ? b : F(remainder)(a, b) != F(fmod)(a, b) ? whole - (V)(1) : whole;
}

// A negative power is a fault, which the kernel notes.
INLINE V F(power)(V a, V b) {
    V result = (V)(1);
    for (int bit = 0; bit < 8 * sizeof(HELD); bit++, b >>= (V)(1), a *= a)
        result = (b & (V)(1)) != (V)(0) ? result * a : result;
    return result;
}

INLINE V F(left_shift)(V a, V b) { return (b >= (V)(0)) & (b < BITS) ? a << b : (V)(0); }

INLINE V F(right_shift)(V a, V b) {
    return (b >= (V)(0)) & (b < BITS) ? a >> b : a < (V)(0) ? (V)(-1) : (V)(0);
}

#undef BITS
