"""Float32 exp and log that LLVM can vectorise. Numba's own are scalar calls, ten times slower."""

import numpy as np

from bayesgs.samplers.compiled import ordered

f32, i32 = np.float32, np.int32

_MANTISSA_BITS = 23
_SQRT_HALF_BITS = 0x3F3504F3
_LN2_HIGH, _LN2_LOW = f32(0.693359375), f32(-2.12194440e-4)


@ordered
def log32(x: np.float32) -> np.float32:
    """Return log x for a positive normal number, from the series of 2 artanh s."""
    bits = f32(x).view(i32)
    exponent = i32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = i32(bits - (exponent << _MANTISSA_BITS)).view(f32)
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    t = s * s
    series = f32(2) + t * (f32(2 / 3) + t * (f32(2 / 5) + t * (f32(2 / 7) + t * f32(2 / 9))))
    return f32(i32(exponent)) * f32(np.log(2)) + s * series


@ordered
def decay32(x: np.float32) -> np.float32:
    """Return exp(−x) for x ≥ 0. Past x = 80 it stays at exp(−80), short of underflow."""
    x = x if x < f32(80) else f32(80)
    halvings = i32(x * f32(1 / np.log(2)) + f32(0.5))
    r = f32(halvings) * _LN2_HIGH - x + f32(halvings) * _LN2_LOW
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    return series * i32((127 - halvings) << _MANTISSA_BITS).view(f32)
