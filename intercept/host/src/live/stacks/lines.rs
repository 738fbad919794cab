//! CPython's tables from an instruction to its line. They are described in `Objects/lnotab_notes.txt`, and from 3.11 in
//! `Objects/locations.md`.

/// How far the line of the instruction at this offset in bytes is from the function's first line.
pub(super) fn line_offset(minor: u32, table: &[u8], instruction: i64) -> i32 {
    let (mut address, mut line) = (0, 0_i32);
    if minor <= 10 {
        for &[bytes, lines] in table.as_chunks().0 {
            address += i64::from(bytes);
            // In 3.9 an entry gives where a line begins, and in 3.10 where it ends.
            if minor == 9 && address > instruction {
                break;
            }
            line += if minor == 10 && lines as i8 == i8::MIN { 0 } else { i32::from(lines as i8) };
            if address > instruction {
                break;
            }
        }
        return line;
    }
    // Only the first byte of an entry has its highest bit set.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0).take_while(|_| instruction >= 0) {
        line = line.wrapping_add(match entry[0] >> 3 & 15 {
            code @ 10..=12 => i32::from(code) - 10,
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        });
        address += 2 * (i64::from(entry[0] & 7) + 1);
        if address > instruction {
            break;
        }
    }
    line
}

fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().take(5).position(|byte| byte & 64 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rev().fold(0, |number, byte| number << 6 | i32::from(byte & 63));
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}
