//! Kernels' symbols as people read them.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::table::Text;

/// Templates of templates nest deeper than the library's default allows.
const MAX_DEPTH: u32 = 256;
/// Substitutions let a short symbol stand for a name of any length.
const MAX_BYTES: usize = 256 << 10;

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_BYTES { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}

/// The demangled form of a C++ symbol. Any other name is given back as it is.
pub fn demangle(symbol: &Text) -> Text {
    let mut name = Bounded(String::new());
    // Without this test, a kernel called `f` would be read as the type `float`.
    let demangled = symbol.starts_with("_Z")
        && Symbol::new_with_options(symbol.as_bytes(), &ParseOptions::default().recursion_limit(MAX_DEPTH)).is_ok_and(
            |parsed| parsed.structured_demangle(&mut name, &DemangleOptions::new().recursion_limit(MAX_DEPTH)).is_ok(),
        );
    if demangled { name.0.into() } else { symbol.clone() }
}
