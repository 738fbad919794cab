//! The numbers in a trace: ids and times.

use serde::Deserialize;
use serde_json::Value;

/// An integer that may be missing. Older releases of Kineto write ids as text, such as `"stream 7"`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "Value")]
pub(super) struct Integer(pub(super) Option<i64>);

/// A trace that went through another tool may have `7.0` for 7. A float is exact below 2^53.
pub(super) fn whole_number(value: &Value) -> Option<i64> {
    let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < (1_u64 << 53) as f64;
    value.as_i64().or_else(|| value.as_f64().filter(is_exact).map(|number| number as i64))
}

impl From<Value> for Integer {
    fn from(value: Value) -> Self {
        Self(whole_number(&value).or_else(|| value.as_str()?.trim_start_matches("stream ").trim().parse().ok()))
    }
}

impl Integer {
    pub(super) fn as_i32(self) -> Option<i32> {
        self.0?.try_into().ok()
    }
}

/// An event's process. Where several ranks' traces were merged, each has a label, as in `[TP01] 4101`.
#[derive(Default, Deserialize)]
#[serde(from = "Value")]
pub(super) struct Pid {
    pub(super) label: String,
    pub(super) number: Integer,
}

impl From<Value> for Pid {
    fn from(value: Value) -> Self {
        match value.as_str().and_then(|text| text.strip_prefix('[')?.split_once(']')) {
            Some((label, number)) => Self { label: label.into(), number: Integer(number.trim().parse().ok()) },
            None => Self { label: String::new(), number: value.into() },
        }
    }
}

/// Parses a decimal number of microseconds without a float, which would round it.
pub(super) fn nanoseconds(microseconds: &str) -> Option<i64> {
    let text = microseconds.trim_matches('"');
    let (digits, exponent) = match text.split_once(['e', 'E']) {
        Some((digits, exponent)) => (digits, exponent.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.get(..fraction.len().min(18))?;
    let number: i128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = i32::from(exponent) + 3 - fraction.len() as i32;
    let scale = 10_i128.checked_pow(shift.unsigned_abs())?;
    let rounded =
        if shift >= 0 { number.checked_mul(scale)? } else { number.checked_add(number.signum() * scale / 2)? / scale };
    rounded.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_may_be_written_with_a_point() {
        let ids =
            ["7", "7.0", "\"stream 7\"", "7.5", "1e18"].map(|text| serde_json::from_str::<Integer>(text).unwrap().0);
        assert_eq!(ids, [Some(7), Some(7), Some(7), None, None]);
    }

    #[test]
    fn microseconds_are_read_to_the_nanosecond() {
        let cases = [
            ("1695835542514261.123", 1_695_835_542_514_261_123),
            ("7", 7000),
            ("-0.5", -500),
            ("1.5e-3", 2),
            ("2E2", 200_000),
            ("6.8799999999999999", 6880),
        ];
        for (text, expected) in cases {
            assert_eq!(nanoseconds(text), Some(expected), "{text}");
        }
        for text in ["1e99", "null", "", "1.é", "99999999999999999999"] {
            assert_eq!(nanoseconds(text), None, "{text}");
        }
    }
}
