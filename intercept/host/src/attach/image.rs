//! What a running process has mapped, read from outside.

use std::fs::File;
use std::io;
use std::ops::Range;

use anyhow::{Context, Result};
use object::read::ReadCache;
use object::{Object, ObjectSegment, ObjectSymbol};

pub(super) struct Mapping {
    pub(super) range: Range<u64>,
    pub(super) is_code: bool,
    offset: u64,
    /// Empty for anonymous memory.
    pub(super) path: String,
}

impl Mapping {
    pub(super) fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it is one of these parts of glibc, which are named as `libc.so.6` or as `libc-2.28.so`.
    pub(super) fn is(&self, stems: &[&str]) -> bool {
        let ending = |stem| self.file_name().strip_prefix(stem);
        stems.iter().filter_map(ending).any(|rest: &str| [".so", "-2.", "-linux"].iter().any(|it| rest.starts_with(it)))
    }
}

pub(super) struct Image {
    pid: i32,
    pub(super) mappings: Vec<Mapping>,
}

/// Where a symbol that a file defines lies, if the file's first byte is mapped at `base`.
pub(super) fn symbol<'a>(file: &impl Object<'a>, base: u64, name: &str) -> Option<Range<u64>> {
    let symbol = file.dynamic_symbols().find(|symbol| symbol.is_definition() && symbol.name() == Ok(name))?;
    let start = base.wrapping_add(symbol.address()).wrapping_sub(file.segments().next()?.address());
    Some(start..start.wrapping_add(symbol.size()))
}

impl Image {
    pub(super) fn read(pid: i32) -> io::Result<Self> {
        let mapping = |line: &str| {
            let [range, access, offset, _, _, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else { return None };
            let ((start, end), hex) = (range.split_once('-')?, |text| u64::from_str_radix(text, 16).ok());
            Some(Mapping {
                range: hex(start)?..hex(end)?,
                is_code: access.contains('x'),
                offset: hex(offset)?,
                path: path.trim().into(),
            })
        };
        let maps = std::fs::read(format!("/proc/{pid}/maps"))?;
        Ok(Self { pid, mappings: String::from_utf8_lossy(&maps).lines().filter_map(mapping).collect() })
    }

    pub(super) fn at(&self, address: u64) -> Option<&Mapping> {
        self.mappings.iter().find(|mapping| mapping.range.contains(&address))
    }

    /// The first mapping of each file.
    pub(super) fn files(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.iter().filter(|mapping| mapping.offset == 0 && mapping.path.starts_with('/'))
    }

    /// The file as the process sees it, which may be in a container.
    pub(super) fn open(&self, mapping: &Mapping) -> Result<File> {
        let hint = || format!("cannot read its {}, which may have been replaced since it started", mapping.path);
        File::open(format!("/proc/{}/root{}", self.pid, mapping.path)).with_context(hint)
    }

    pub(super) fn with_elf<T>(
        &self,
        mapping: &Mapping,
        look: impl FnOnce(&object::File<'_, &ReadCache<File>>) -> T,
    ) -> Result<T> {
        Ok(look(&object::File::parse(&ReadCache::new(self.open(mapping)?))?))
    }

    /// A symbol of glibc's. Before 2.34 its functions are spread over several libraries.
    pub(super) fn glibc(&self, name: &str) -> Result<Range<u64>> {
        for mapping in self.files().filter(|mapping| mapping.is(&["libc", "libpthread", "libdl", "ld"])) {
            if let Some(found) = self.with_elf(mapping, |file| symbol(file, mapping.range.start, name))? {
                return Ok(found);
            }
        }
        anyhow::bail!("its glibc has no `{name}`; before 2.34, a program must link libdl and libpthread")
    }
}
