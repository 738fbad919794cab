//! Mends the JSON that profilers really write. They put names into it as they find them, with no escaping.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// Whether a quote inside an object or an array ends its string, going by the next byte that is not white space.
pub(super) fn ends_a_string(next: u8) -> bool {
    matches!(next, b',' | b':' | b'}' | b']')
}

fn escape_length(text: &[u8]) -> Option<usize> {
    match text {
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(2),
        [b'\\', b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => Some(6),
        _ => None,
    }
}

/// How long the string is that begins here, after its opening quote, and whether it has a backslash that is no escape.
fn measure(text: &[u8]) -> (usize, bool) {
    let (mut length, mut has_bare_backslash) = (0, false);
    while let Some(&byte) = text.get(length) {
        let next = || text[length + 1..].iter().find(|byte| !byte.is_ascii_whitespace());
        if byte == b'"' && next().is_none_or(|&next| ends_a_string(next)) {
            break;
        }
        let escape = escape_length(&text[length..]);
        has_bare_backslash |= byte == b'\\' && escape.is_none();
        length += escape.unwrap_or(1);
    }
    (length, has_bare_backslash)
}

/// Escapes stray quotes, control bytes, and the backslashes of Windows' paths. In such a path, `\t` is no tab.
fn with_escapes(mut rest: &[u8]) -> Vec<u8> {
    let mut mended = Vec::with_capacity(rest.len());
    while let Some(quote) = rest.iter().position(|&byte| byte == b'"') {
        mended.extend(&rest[..=quote]);
        let (length, is_path) = measure(&rest[quote + 1..]);
        let mut text;
        (text, rest) = rest[quote + 1..].split_at(length);
        while let Some(&byte) = text.first() {
            let escape = escape_length(text).filter(|_| !is_path);
            match (escape, byte) {
                (None, b'"' | b'\\' | ..b' ') => mended.extend(format!("\\u{byte:04x}").bytes()),
                _ => mended.extend(&text[..escape.unwrap_or(1)]),
            }
            text = &text[escape.unwrap_or(1)..];
        }
        mended.extend(rest.first());
        rest = rest.get(1..).unwrap_or_default();
    }
    mended.extend(rest);
    mended
}

/// Kineto writes `inf` or `nan` as the bandwidth of a copy that took no time.
pub(super) static NOT_FINITE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i-u)(":\s*)-?(?:nan|inf|infinity)(\s*[,}])"#).expect("the pattern is valid"));

/// A value that is not valid JSON, as it was probably meant.
pub(super) fn repaired(value: &[u8]) -> Vec<u8> {
    NOT_FINITE.replace_all(&with_escapes(value), b"${1}null$2").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_back_as_they_were_before_they_went_unescaped_into_json() {
        for name in ["p\"k(0): flatten", "\"", "a\x02\x1b\n", r"site-packages\torch\nn\utils\model.py", "plain"] {
            let value = repaired(format!(r#"{{"name": "{name}", "other": "a\n\"b\"", "speed": inf}}"#).as_bytes());
            let value: serde_json::Value = serde_json::from_slice(&value).unwrap();
            assert_eq!(value, serde_json::json!({"name": name, "other": "a\n\"b\"", "speed": null}));
        }
    }
}
