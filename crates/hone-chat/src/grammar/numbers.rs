//! Grammars for numbers. They take any count of digits, since a cap would change a value.

use serde_json::{Value, json};

use super::lark::{Lark, pattern};
use crate::json_schema::{Bound, Decimal, Range};

const INTEGER: &str = "-?(0|[1-9][0-9]*)";
const FRACTION: &str = r"(\.[0-9]+)?";
/// No float has a longer one.
const EXPONENT: &str = "[eE][+-]?[0-9]{1,3}";
/// Before an exponent, where there are bounds.
const MANTISSA: &str = r"[1-9](\.[0-9]+)?";

impl Lark {
    /// A rule, if the range has a step that can be enforced.
    pub fn multiples(&mut self, range: &Range) -> Option<String> {
        let step = range.multiple_of.as_ref()?;
        let rule = float_schema(range, step).and_then(|schema| self.leaf(&schema));
        if rule.is_none() {
            self.relax("multipleOf");
        }
        rule
    }

    /// A terminal for the numbers between the range's bounds.
    pub fn number(&mut self, Range { is_integer, min, max, .. }: &Range) -> String {
        let bounds =
            [min.as_ref().map(|it| side(it, false)), max.as_ref().map(|it| side(it, true))];
        let bounds: String = bounds.into_iter().flatten().map(|it| format!(" & {it}")).collect();
        let plain = [INTEGER, FRACTION].concat();
        self.terminal(&match is_integer {
            true => pattern(INTEGER) + &bounds,
            false if bounds.is_empty() => pattern(&format!("{plain}({EXPONENT})?")),
            // The mantissa is in range too, or a model that is out of range could not end there.
            false => format!(
                "({}{bounds}) {} & {}{bounds}",
                pattern(&plain),
                pattern(&format!("({EXPONENT})?")),
                pattern(&format!("{plain}|-?{MANTISSA}{EXPONENT}"))
            ),
        })
    }
}

/// Only llguidance's own schemas can divide, and they read their bounds as floats.
fn float_schema(range: &Range, step: &Decimal) -> Option<Value> {
    let kind = if range.is_integer { "integer" } else { "number" };
    let mut schema = json!({"type": kind, "multipleOf": step.to_float()?});
    let sides = [
        (&range.min, ["minimum", "exclusiveMinimum"]),
        (&range.max, ["maximum", "exclusiveMaximum"]),
    ];
    for (bound, keywords) in sides {
        if let Some(Bound { value, is_exclusive }) = bound {
            schema[keywords[usize::from(*is_exclusive)]] = value.to_float()?.into();
        }
    }
    Some(schema)
}

/// What a number's spelling must match to be on the right side of a bound.
fn side(Bound { value, is_exclusive }: &Bound, is_max: bool) -> String {
    // Either the number is at least so far from zero, or it is not beyond the bound.
    let is_outward = match value.is_zero() {
        true => !is_max || *is_exclusive,
        false => value.is_negative == is_max,
    };
    let sign = if is_outward == is_max { "-" } else { "" };
    let [from, at] = magnitudes(value).map(|regex| pattern(&format!("{sign}({regex})")));
    let set = if is_outward == *is_exclusive { format!("({from} & ~{at})") } else { from };
    if is_outward { set } else { format!("~{set}") }
}

/// The unsigned spellings from a number's magnitude up, and those of that magnitude itself.
fn magnitudes(number: &Decimal) -> [String; 2] {
    if number.is_zero() {
        return ["[0-9].*".into(), r"0(\.0+)?".into()];
    }
    let [from, at] = plain_magnitudes(&number.digits, number.point);
    let [mantissa_from, mantissa_at] = plain_magnitudes(&number.digits, 1);
    let exponent = number.point - 1;
    let (same, larger) = match exponent {
        ..0 => {
            let smaller: Vec<String> = (0..-exponent).map(|it| it.to_string()).collect();
            (format!("-0*{}", -exponent), format!(r"\+?[0-9]+|-0*({})", smaller.join("|")))
        }
        _ => {
            let next = (exponent + 1).to_string();
            let [larger, _] = plain_magnitudes(next.trim_end_matches('0'), next.len() as i64);
            let sign = if exponent == 0 { "[+-]?" } else { r"\+?" };
            (format!("{sign}0*{exponent}"), format!(r"\+?0*({larger})"))
        }
    };
    [
        format!("{from}|({mantissa_from})[eE]{same}|{MANTISSA}[eE]({larger})"),
        format!("{at}|({mantissa_at})[eE]{same}"),
    ]
}

/// The same without exponents, for `0.digits` times ten to the power of `point`.
fn plain_magnitudes(digits: &str, point: i64) -> [String; 2] {
    let places = usize::try_from(point).unwrap_or(0);
    let (whole, fraction) = digits.split_at(places.min(digits.len()));
    let mut from = vec![format!("[1-9][0-9]{{{places},}}{FRACTION}")];
    for (index, start) in raised(whole) {
        from.push(format!("{start}[0-9]{{{}}}{FRACTION}", places - index - 1));
    }
    if fraction.is_empty() {
        let zeros = places - whole.len();
        from.push(format!("{whole}[0-9]{{{zeros}}}{FRACTION}"));
        return [from.join("|"), format!(r"{whole}0{{{zeros}}}(\.0+)?")];
    }
    if point < 0 {
        from.push(format!(r"0\.0{{0,{}}}[1-9][0-9]*", -point - 1));
    }
    let lead = if point > 0 { format!(r"{whole}\.") } else { format!(r"0\.0{{{}}}", -point) };
    from.extend(raised(fraction).map(|(_, start)| format!("{lead}{start}[0-9]*")));
    from.push(format!("{lead}{fraction}[0-9]*"));
    [from.join("|"), format!("{lead}{fraction}0*")]
}

/// For each place, the digits before it and then any that is larger than its own.
fn raised(digits: &str) -> impl Iterator<Item = (usize, String)> {
    let places = digits.bytes().enumerate().filter(|&(_, digit)| digit < b'9');
    places
        .map(|(index, digit)| (index, format!("{}[{}-9]", &digits[..index], char::from(digit + 1))))
}
