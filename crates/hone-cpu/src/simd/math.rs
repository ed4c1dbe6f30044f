//! Vector functions that several kernels share. Slices hold whole vectors.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use hone_graph::Activation;
use hone_graph::cache::largest_magnitude;

use super::{Floats, LANES, Simd};

/// The normal distribution's logit in odd powers, fitted so that GELU is within 5e-6.
const GELU_LOGIT: [f32; 5] = [1.5955985, 0.07305241, -3.097735e-4, -5.043685e-5, 1.656015e-6];

#[inline(always)]
pub fn vectors(floats: &[f32]) -> &[Floats] {
    floats.as_chunks().0
}

#[inline(always)]
pub fn vectors_mut(floats: &mut [f32]) -> &mut [Floats] {
    floats.as_chunks_mut().0
}

/// `2^x` within 3e-6, for `x` up to 127. It stops at `2^-60`, well clear of slow subnormals.
#[inline(always)]
pub fn exp2<S: Simd>(s: S, x: S::F) -> S::F {
    // Adding this leaves the rounded, biased exponent in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    let x = s.max(s.splat(-60.0), x);
    let rounded = s.add(x, s.splat(ROUNDER));
    let fraction = s.sub(x, s.sub(rounded, s.splat(ROUNDER)));
    const SERIES: [f32; 6] = {
        let (mut terms, mut power) = ([1.0; 6], 1);
        while power < terms.len() {
            terms[power] = terms[power - 1] * LN_2 / power as f32;
            power += 1;
        }
        terms
    };
    let mut sum = s.splat(SERIES[5]);
    for power in (0..5).rev() {
        sum = s.mul_add(sum, fraction, s.splat(SERIES[power]));
    }
    s.mul(sum, s.as_floats(s.shift_left(s.bits(rounded), 23)))
}

/// `x * sigmoid(gate)`
#[inline(always)]
pub fn gated<S: Simd>(s: S, x: S::F, gate: S::F) -> S::F {
    let exponent = s.mul(s.max(s.splat(-40.0), gate), s.splat(-LOG2_E));
    s.div(x, s.add(s.splat(1.0), exp2(s, exponent)))
}

#[inline(always)]
pub fn activate<S: Simd>(s: S, activation: Activation, x: S::F) -> S::F {
    match activation {
        Activation::Silu => gated(s, x, x),
        Activation::Gelu => {
            // `(1 + tanh(y)) / 2` is `sigmoid(2y)`.
            let slope = s.mul_add(s.mul(x, x), s.splat(0.044715), s.splat(1.0));
            gated(s, x, s.mul(slope, s.mul(x, s.splat(FRAC_2_SQRT_PI * SQRT_2))))
        }
        Activation::GeluErf => {
            let (square, mut slope) = (s.mul(x, x), s.splat(GELU_LOGIT[4]));
            for power in (0..4).rev() {
                slope = s.mul_add(slope, square, s.splat(GELU_LOGIT[power]));
            }
            gated(s, x, s.mul(slope, x))
        }
        Activation::ReluSquared => s.mul(s.max(s.splat(0.0), x), x),
        Activation::Sigmoid => gated(s, s.splat(1.0), x),
        Activation::ClampedSwiglu => {
            let x = at_most(s, Activation::SWIGLU_LIMIT, x);
            gated(s, x, s.mul(x, s.splat(Activation::SWIGLU_SLOPE)))
        }
        Activation::CappedSwiglu => gated(s, soft_cap(s, Activation::GATE_CAP, x), x),
    }
}

/// `cap * tanh(x / cap)`, which is a stretched sigmoid.
#[inline(always)]
pub fn soft_cap<S: Simd>(s: S, cap: f32, x: S::F) -> S::F {
    s.sub(gated(s, s.splat(2.0 * cap), s.mul(x, s.splat(2.0 / cap))), s.splat(cap))
}

/// `x` through the activation of its `gate`.
#[inline(always)]
pub fn apply_gate<S: Simd>(s: S, activation: Activation, gate: S::F, mut x: S::F) -> S::F {
    if activation == Activation::ClampedSwiglu {
        let limit = Activation::SWIGLU_LIMIT;
        x = s.add(at_most(s, limit, s.max(s.splat(-limit), x)), s.splat(1.0));
    } else if activation == Activation::CappedSwiglu {
        x = soft_cap(s, Activation::UP_CAP, x);
    }
    s.mul(x, activate(s, activation, gate))
}

#[inline(always)]
fn at_most<S: Simd>(s: S, limit: f32, x: S::F) -> S::F {
    let zero = s.splat(0.0);
    s.sub(zero, s.max(s.splat(-limit), s.sub(zero, x)))
}

#[inline(always)]
pub fn sum_of_squares<S: Simd>(s: S, floats: &[f32]) -> f32 {
    let mut sum = s.splat(0.0);
    for x in vectors(floats) {
        sum = s.mul_add(s.load(x), s.load(x), sum);
    }
    s.sum(sum)
}

#[inline(always)]
pub fn scale(floats: &mut [f32], factor: f32) {
    for x in floats {
        *x *= factor;
    }
}

#[inline(always)]
pub fn rms_norm<S: Simd>(s: S, floats: &mut [f32], weights: &[f32], epsilon: f32) {
    let factor = (sum_of_squares(s, floats) / floats.len() as f32 + epsilon).sqrt().recip();
    for (x, weight) in floats.iter_mut().zip(weights) {
        *x *= factor * weight;
    }
}

/// Rounds runs of 32 floats to signed bytes and returns their scale, which is NaN if any float is.
#[inline(always)]
pub fn quantise<S: Simd>(s: S, floats: &[f32], quads: &mut [u32]) -> f32 {
    let largest = largest_magnitude(floats);
    let factor = s.splat(127.0 / largest);
    for ([first, second], quads) in
        vectors(floats).as_chunks().0.iter().zip(quads.as_chunks_mut().0)
    {
        *quads = s.to_bytes(s.mul(s.load(first), factor), s.mul(s.load(second), factor));
    }
    largest / 127.0
}

/// The sum of the first two signed bytes of each quad, and of the last two.
#[inline(always)]
pub fn pair_sums(quads: &[u32]) -> (i32, i32) {
    let (mut first, mut second) = (0, 0);
    for &quad in quads {
        let quad = quad as i32;
        first += (quad << 24 >> 24) + (quad << 16 >> 24);
        second += (quad << 8 >> 24) + (quad >> 24);
    }
    (first, second)
}

/// The orthonormal Walsh-Hadamard transform.
#[inline(always)]
pub fn hadamard<S: Simd>(s: S, head: &mut [f32]) {
    const SIGNS: [Floats; LANES] = {
        let (mut signs, mut index) = ([[0.0; LANES]; LANES], 0);
        while index < LANES * LANES {
            let (row, column) = (index / LANES, index % LANES);
            signs[row][column] = if (row & column).count_ones() % 2 == 0 { 1.0 } else { -1.0 };
            index += 1;
        }
        signs
    };
    let factor = s.splat((head.len() as f32).sqrt().recip());
    let head = vectors_mut(head);
    // Within a vector it is a small matmul, which needs no shuffles.
    for vector in head.iter_mut() {
        let mut sum = s.splat(0.0);
        for (&x, signs) in vector.iter().zip(&SIGNS) {
            sum = s.mul_add(s.splat(x), s.load(signs), sum);
        }
        s.store(s.mul(sum, factor), vector);
    }
    for level in 0..head.len().ilog2() {
        for run in head.chunks_exact_mut(2 << level) {
            let (low, high) = run.split_at_mut(1 << level);
            for (low, high) in low.iter_mut().zip(high) {
                let (a, b) = (s.load(low), s.load(high));
                s.store(s.add(a, b), low);
                s.store(s.sub(a, b), high);
            }
        }
    }
}

/// Replaces the lanes from number `kept` on with `fill`, whatever they hold.
#[inline(always)]
pub fn keep_first<S: Simd>(s: S, x: S::F, kept: usize, fill: f32) -> S::F {
    let mut floats = [0.0; LANES];
    s.store(x, &mut floats);
    for (lane, x) in floats.iter_mut().enumerate() {
        *x = if (lane as u32) < kept as u32 { *x } else { fill };
    }
    s.load(&floats)
}
