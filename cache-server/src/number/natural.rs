//! Just enough big-integer arithmetic to convert exactly between decimal and binary floats.

use smallvec::SmallVec;

/// The most decimal digits that fit a limb.
const LIMB_DIGITS: u32 = 19;

/// Limbs run from least to most significant, and the last is never zero.
#[derive(Default)]
pub struct Natural(SmallVec<[u64; 6]>);

impl Natural {
    pub fn new(value: u64) -> Self {
        let mut natural = Self::default();
        natural.multiply_add(1, value);
        natural
    }

    pub fn bits(&self) -> i64 {
        let unused = self.0.last().map_or(0, |top| top.leading_zeros());
        self.0.len() as i64 * 64 - i64::from(unused)
    }

    pub fn multiply_add(&mut self, factor: u64, mut carry: u64) {
        for limb in &mut self.0 {
            (*limb, carry) = limb.carrying_mul(factor, carry);
        }
        if carry != 0 {
            self.0.push(carry);
        }
    }

    /// Returns the remainder.
    fn divide(&mut self, divisor: u64) -> u64 {
        let mut rest = 0;
        for limb in self.0.iter_mut().rev() {
            let wide = u128::from(rest) << 64 | u128::from(*limb);
            *limb = (wide / u128::from(divisor)) as u64;
            rest = (wide - u128::from(*limb) * u128::from(divisor)) as u64;
        }
        if self.0.last() == Some(&0) {
            self.0.pop();
        }
        rest
    }

    /// Multiplies by `base^power`, for base 2 or 10. Returns whether a remainder was dropped.
    pub fn scale(&mut self, base: u64, power: i64) -> bool {
        let limit = if base == 2 { 63 } else { LIMB_DIGITS };
        let mut left = power.unsigned_abs();
        let mut inexact = false;
        while left > 0 && !self.0.is_empty() {
            let step = left.min(limit.into());
            let factor = base.pow(step as u32);
            if power > 0 {
                self.multiply_add(factor, 0);
            } else {
                inexact |= self.divide(factor) != 0;
            }
            left -= step;
        }
        inexact
    }

    /// Divides by `2^bits`, rounding to nearest and ties to even. `inexact` says that the true
    /// value is a little above this one.
    pub fn round_off(&mut self, bits: i64, inexact: bool) {
        let inexact = self.scale(2, 1 - bits) | inexact;
        let half = self.divide(2) == 1;
        if half && (inexact || self.low_bits() & 1 == 1) {
            self.multiply_add(1, 1);
        }
    }

    pub fn low_bits(&self) -> u128 {
        let limb = |index| u128::from(self.0.get(index).copied().unwrap_or(0));
        limb(1) << 64 | limb(0)
    }

    /// The decimal digits, padded with leading zeros to at least `width`.
    pub fn into_decimal(mut self, width: usize) -> Vec<u8> {
        let mut digits = Vec::with_capacity(40);
        while !self.0.is_empty() {
            let mut group = self.divide(10u64.pow(LIMB_DIGITS));
            for _ in 0..LIMB_DIGITS {
                digits.push(b'0' + (group % 10) as u8);
                group /= 10;
            }
        }
        let significant = digits.iter().rposition(|&digit| digit != b'0');
        digits.resize(significant.map_or(0, |top| top + 1).max(width), b'0');
        digits.reverse();
        digits
    }
}
