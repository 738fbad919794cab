//! Another process's memory, read a page at a time while that process runs on.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::process::Pid;

const PAGE_BYTES: usize = 4096;
const KEPT_PAGES: usize = 8;

pub(super) struct Memory {
    /// It stays with the process that it was opened for, even if another gets the pid.
    file: File,
    /// The addresses of the pages that have been read since [`Self::forget`]. A thread's frames lie in a few of them.
    addresses: [Option<u64>; KEPT_PAGES],
    pages: Box<[[u8; PAGE_BYTES]; KEPT_PAGES]>,
    next: usize,
}

impl Memory {
    pub(super) fn open(pid: Pid) -> std::io::Result<Self> {
        let file = File::open(format!("/proc/{pid}/mem"))?;
        Ok(Self { file, addresses: [None; _], pages: Box::new([[0; _]; _]), next: 0 })
    }

    /// Has the next reads see the memory as it is then.
    pub(super) fn forget(&mut self) {
        self.addresses = [None; _];
    }

    /// The `N` bytes at `offset` from `base`, which must lie in one page, as an aligned field does.
    pub(super) fn field<const N: usize>(&mut self, base: u64, offset: u32) -> Option<[u8; N]> {
        let address = base.checked_add(offset.into())?;
        let within = address as usize % PAGE_BYTES;
        let page = address - within as u64;
        let place = self.addresses.iter().position(|&kept| kept == Some(page)).or_else(|| {
            self.next = (self.next + 1) % KEPT_PAGES;
            self.addresses[self.next] = self.file.read_exact_at(&mut self.pages[self.next], page).ok().map(|()| page);
            self.addresses[self.next].map(|_| self.next)
        })?;
        self.pages[place][within..].first_chunk().copied()
    }

    pub(super) fn word(&mut self, base: u64, offset: u32) -> Option<u64> {
        self.field(base, offset).map(u64::from_ne_bytes)
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }
}
