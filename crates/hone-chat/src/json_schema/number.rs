//! Numbers and their bounds, in decimal digits, so that none is rounded.

use std::cmp::Ordering;

use serde_json::Value;

use crate::json_numbers::spelled_number;

/// `0.digits` times ten to the power of `point`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Decimal {
    pub is_negative: bool,
    /// With no zero at either end, so zero has none.
    pub digits: String,
    pub point: i64,
}

#[derive(Debug)]
pub(crate) struct Bound {
    pub value: Decimal,
    pub is_exclusive: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Range {
    pub is_integer: bool,
    pub min: Option<Bound>,
    pub max: Option<Bound>,
    /// Above zero.
    pub multiple_of: Option<Decimal>,
}

impl Decimal {
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => Self::parse(spelled_number(value)?),
        }
    }

    /// `json` is a number.
    pub fn parse(json: &str) -> Option<Self> {
        let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
        let magnitude = mantissa.trim_start_matches('-');
        let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        let all = [whole, fraction].concat();
        let digits = all.trim_start_matches('0');
        if digits.is_empty() {
            return Some(Self::default());
        }
        let exponent: i32 = exponent.parse().ok()?;
        Some(Self {
            is_negative: mantissa.starts_with('-'),
            digits: digits.trim_end_matches('0').into(),
            point: digits.len() as i64 - fraction.len() as i64 + i64::from(exponent),
        })
    }

    pub fn is_zero(&self) -> bool {
        self.digits.is_empty()
    }

    pub fn is_integer(&self) -> bool {
        self.point >= self.digits.len() as i64
    }

    /// `None` unless a float holds it whole, with digits to spare.
    pub fn to_float(&self) -> Option<f64> {
        let sign = if self.is_negative { "-" } else { "" };
        let is_short = self.digits.len() <= 15 && self.point.abs() <= 15;
        format!("{sign}0.{}0e{}", self.digits, self.point).parse().ok().filter(|_| is_short)
    }

    /// Without its fraction. `None` if that is too large.
    pub(super) fn truncated(&self) -> Option<i128> {
        let mut digits = self.digits.bytes().map(|digit| i128::from(digit - b'0'));
        let append =
            |whole: i128, _| whole.checked_mul(10)?.checked_add(digits.next().unwrap_or(0));
        let whole = (0..self.point).try_fold(0, append)?;
        Some(if self.is_negative { -whole } else { whole })
    }

    fn is_multiple_of(&self, step: &Self) -> bool {
        let Ok(divisor) = step.digits.parse::<u64>().map(u128::from) else { return false };
        let last_place = |number: &Self| number.point - number.digits.len() as i64;
        let Ok(zeros) = usize::try_from(last_place(self) - last_place(step)) else {
            return self.is_zero();
        };
        // Further zeros would bring no factor that 64 bits can hold.
        let digits = self.digits.bytes().chain(std::iter::repeat_n(b'0', zeros.min(64)));
        digits.fold(0, |rest, digit| (rest * 10 + u128::from(digit - b'0')) % divisor) == 0
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let [mine, theirs] = [self, other].map(|it| (!it.is_zero(), it.point, &it.digits));
        match (self.is_negative, other.is_negative) {
            (false, false) => mine.cmp(&theirs),
            (true, true) => theirs.cmp(&mine),
            (is_negative, is_other_negative) => is_other_negative.cmp(&is_negative),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Bound {
    /// `inside` is how the numbers in range compare with the bound.
    pub(super) fn admits(&self, number: &Decimal, inside: Ordering) -> bool {
        let order = number.cmp(&self.value);
        order == inside || (order.is_eq() && !self.is_exclusive)
    }
}

impl Range {
    pub(super) fn contains(&self, number: &Decimal) -> bool {
        self.is_between_bounds(number)
            && (number.is_integer() || !self.is_integer)
            && self.multiple_of.as_ref().is_none_or(|step| number.is_multiple_of(step))
    }

    fn is_between_bounds(&self, number: &Decimal) -> bool {
        self.min.as_ref().is_none_or(|min| min.admits(number, Ordering::Greater))
            && self.max.as_ref().is_none_or(|max| max.admits(number, Ordering::Less))
    }

    /// Whether the bounds leave nothing between them.
    pub(super) fn is_empty(&self) -> bool {
        let (Some(min), Some(max)) = (&self.min, &self.max) else { return false };
        let is_inside = |integer: i128| {
            Decimal::parse(&integer.to_string()).is_some_and(|it| self.is_between_bounds(&it))
        };
        match min.value.truncated().filter(|_| self.is_integer) {
            Some(least) => !is_inside(least) && !is_inside(least.saturating_add(1)),
            None => min.value >= max.value && !self.is_between_bounds(&min.value),
        }
    }
}
