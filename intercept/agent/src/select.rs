//! Which dispatches get counters, whichever vendor reads them.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;

use gputap_ring::Settings;
use regex_lite::Regex;

use crate::library::Library;
use crate::name::Name;

/// Kernels past this number share one count of launches.
const MAX_KERNELS: usize = 1 << 16;
/// A collective's kernel waits for other ranks'. Reading counters runs kernels one at a time, so they could
/// wait for good.
const COLLECTIVES: [&str; 4] = ["nccl", "rccl", "msccl", "nvshmem"];

type Demangle = unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;

pub(crate) struct Selector {
    include: Option<Regex>,
    exclude: Option<Regex>,
    iterations: Vec<(u64, u64)>,
    /// How many dispatches follow each chosen one, and how many of those are still to come.
    followers: u64,
    followers_due: u64,
    demangle: Option<Demangle>,
    /// How often each kernel has been launched; `None` for one whose name is not wanted.
    launches: HashMap<u64, Option<u64>, foldhash::fast::FixedState>,
}

fn is_collective(name: &str) -> bool {
    COLLECTIVES.iter().any(|word| name.to_ascii_lowercase().contains(word))
}

impl Selector {
    /// `default_iterations` is the first and the last launch of each kernel that is wanted, where the user named none.
    pub(crate) fn new(settings: &Settings, default_iterations: (u64, u64)) -> Self {
        let pattern = |text: &str| Regex::new(text).ok().filter(|_| !text.is_empty());
        let range =
            |word: &str| word.split_once('-').and_then(|(first, last)| first.parse().ok().zip(last.parse().ok()));
        let iterations: Vec<_> = settings.kernel_iterations.split(' ').filter_map(range).collect();
        Self {
            include: pattern(&settings.kernel_include),
            exclude: pattern(&settings.kernel_exclude),
            iterations: if iterations.is_empty() { vec![default_iterations] } else { iterations },
            followers: settings.att_consecutive.saturating_sub(1),
            followers_due: 0,
            // SAFETY: this is the function's type in the Itanium C++ ABI.
            demangle: Library::open("libstdc++.so.6", 0).ok().and_then(|it| unsafe { it.function(c"__cxa_demangle") }),
            launches: HashMap::default(),
        }
    }

    fn demangled(&self, symbol: &[u8]) -> Option<String> {
        let (demangle, symbol) = (self.demangle?, CString::new(symbol).ok().filter(|_| symbol.starts_with(b"_Z"))?);
        // SAFETY: it gives null, or a string from `malloc`.
        unsafe {
            let name = demangle(symbol.as_ptr(), null_mut(), null_mut(), &mut 0);
            let text = name.as_ref().map(|name| CStr::from_ptr(name).to_string_lossy().into_owned());
            libc::free(name.cast());
            text
        }
    }

    fn wants_name(&self, symbol: &[u8]) -> bool {
        let name = self.demangled(symbol).unwrap_or_else(|| String::from_utf8_lossy(symbol).into_owned());
        self.include.as_ref().is_none_or(|include| include.is_match(&name))
            && !self.exclude.as_ref().is_some_and(|exclude| exclude.is_match(&name))
            && !is_collective(&name)
    }

    /// Counts a launch of the kernel with this symbol, and says whether it is wanted.
    pub(crate) fn wants(&mut self, symbol: Name<'_>) -> bool {
        let (is_chosen, follows) = (self.chooses(symbol), self.followers_due > 0);
        self.followers_due = if is_chosen { self.followers } else { self.followers_due.saturating_sub(1) };
        is_chosen || (follows && !is_collective(&String::from_utf8_lossy(symbol.bytes)))
    }

    fn chooses(&mut self, symbol: Name<'_>) -> bool {
        let mut id = symbol.id;
        if !self.launches.contains_key(&id) {
            let launches = self.wants_name(symbol.bytes).then_some(0);
            id = if self.launches.len() < MAX_KERNELS { id } else { launches.is_some().into() };
            self.launches.entry(id).or_insert(launches);
        }
        let Some(Some(launches)) = self.launches.get_mut(&id) else { return false };
        *launches += 1;
        self.iterations.iter().any(|&(first, last)| (first..=last).contains(launches))
    }
}
