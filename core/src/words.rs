//! Names and numbers as people read them.

/// A name as it may be shown on a terminal: with no control characters, and cut to `width` characters.
pub fn printable(name: &str, width: usize) -> String {
    let mut shown: String = name.chars().take(width).map(|c| if c.is_control() { '?' } else { c }).collect();
    if name.chars().nth(width).is_some() {
        shown.pop();
        shown.push('…');
    }
    shown
}

/// A count with its noun.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

/// A number with commas.
pub fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

/// A length of time, in the unit that suits it.
pub fn shown_time(nanoseconds: f64) -> String {
    let units = [(72e11, 36e11, "h"), (6e11, 6e10, "min"), (1e9, 1e9, "s"), (1e6, 1e6, "ms")];
    let (_, size, unit) = units.into_iter().find(|unit| nanoseconds >= unit.0).unwrap_or((0.0, 1e3, "µs"));
    if nanoseconds == 0.0 { "0".into() } else { format!("{:.1} {unit}", nanoseconds / size) }
}
