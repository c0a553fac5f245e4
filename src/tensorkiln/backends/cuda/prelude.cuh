// What generated kernels are written in. It includes no header, so NVRTC needs no CUDA toolkit.
typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

#define FUNCTION static __device__ inline
#define GENERIC template <typename T> FUNCTION

// Halves are stored as their bits, and computed in float32.
#ifdef __CUDACC__
FUNCTION float from_float16(uint16 bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
FUNCTION uint16 to_float16(float x) { uint16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
#endif
FUNCTION float from_bfloat16(uint16 bits) { return __uint_as_float((uint32)bits << 16); }
FUNCTION uint16 to_bfloat16(float x) {
    const uint32 bits = __float_as_uint(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// NaN wins.
GENERIC T maximum(T x, T y) { return x > y || x != x ? x : y; }
GENERIC T minimum(T x, T y) { return x < y || x != x ? x : y; }
// The order of sorting, in which NaN is the largest.
GENERIC bool sorts_before(T x, T y) { return x < y || (y != y && x == x); }

// Integer division by zero gives zero, and the one quotient that overflows wraps around.
GENERIC bool is_minus_one(T y) { return y < 0 && y == (T)-1; }
GENERIC T truncated_mod(T x, T y) { return y == 0 || is_minus_one(y) ? 0 : x % y; }
FUNCTION float truncated_mod(float x, float y) { return fmodf(x, y); }
FUNCTION double truncated_mod(double x, double y) { return fmod(x, y); }
GENERIC bool falls_short(T rest, T y) { return rest != 0 && (rest < 0) != (y < 0); }
GENERIC T integer_mod(T x, T y) {
    const T rest = truncated_mod(x, y);
    return falls_short(rest, y) ? rest + y : rest;
}
GENERIC T integer_floor_div(T x, T y) {
    return y == 0 ? 0 : is_minus_one(y) ? (T)(0 - (uint64)x) : (T)(x / y - falls_short((T)(x % y), y));
}
GENERIC T float_mod(T x, T y) {
    const T rest = truncated_mod(x, y);
    return rest == 0 ? (T)copysign(0.0, (double)y) : falls_short(rest, y) ? rest + y : rest;
}
GENERIC T float_floor_div(T x, T y) {
    if (y == 0) return x / y;
    const T rest = truncated_mod(x, y), near = (x - rest) / y - falls_short(rest, y);
    if (near == 0) return (T)copysign(0.0, (double)(x / y));
    const T whole = (T)floor((double)near);
    return near - whole > (T)0.5 ? whole + 1 : whole;
}

// A count that is negative or too large shifts every bit out.
GENERIC T shift_left(T x, T count) { return (uint64)count < 8 * sizeof(T) ? (T)((uint64)x << count) : 0; }
GENERIC T shift_right(T x, T count) { return (uint64)count < 8 * sizeof(T) ? (T)(x >> count) : x < 0 ? (T)-1 : 0; }

template <typename T, typename Float> FUNCTION T saturated(Float x, T low, T high) {
    return x != x ? 0 : x <= (Float)low ? low : x >= (Float)high ? high : (T)x;
}

// Threefry-2x32 with 20 rounds, as in prims/random.py.
FUNCTION uint32 threefry(uint32 key0, uint32 key1, uint32 counter) {
    const uint32 keys[3] = {key0, key1, key0 ^ key1 ^ 0x1BD11BDA};
    const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    uint32 x0 = counter + key0, x1 = key1;
#pragma unroll
    for (int turn = 0; turn < 20; turn++) {
        const int rotation = rotations[turn % 8], injection = turn / 4 + 1;
        x0 += x1;
        x1 = (x1 << rotation | x1 >> (32 - rotation)) ^ x0;
        if (turn % 4 == 3) {
            x0 += keys[injection % 3];
            x1 += keys[(injection + 1) % 3] + injection;
        }
    }
    return x0;
}

// The scale and bias of a quantized row may start at any byte.
FUNCTION float unaligned_float16(const uint8* p) { return from_float16((uint16)(p[0] | p[1] << 8)); }
FUNCTION float unaligned_float32(const uint8* p) { return __uint_as_float(p[0] | p[1] << 8 | p[2] << 16 | (uint32)p[3] << 24); }

// Stochastic rounding to float16, as in prims/embedding/optimizers.py.
FUNCTION uint32 mixed(uint32 key, uint32 word) {
    uint32 bits = word * 0x9E3779B1u + key;
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}
FUNCTION float rounded_with_noise(float x, float noise, uint32 least, uint32 most) {
    const float gap = __uint_as_float((minimum(maximum(__float_as_uint(x) >> 23 & 0xFF, least), most) - 10) << 23);
    return floorf(x / gap + noise) * gap;
}
