//! The calls of vendors' libraries that one thread is inside. They nest, since a runtime calls its driver.

use gputap_ring::record::CallFlags;

const MAX_DEPTH: usize = 8;

/// Whether a function of CUDA or HIP can wait for the GPU.
pub(crate) fn may_block(function: &[u8]) -> bool {
    [&b"Synchronize"[..], b"Memcpy"].iter().any(|word| function.windows(word.len()).any(|part| part == *word))
}

/// What was noted when a call of CUDA, HIP or HSA began.
#[derive(Clone, Copy, Default)]
pub(crate) struct OpenCall {
    pub(crate) correlation: u64,
    /// On NVIDIA, which function this is. Nested calls share their correlation id there.
    pub(crate) function: u64,
    /// 0 for a call that launches nothing, or has no call site.
    pub(crate) call_site: u64,
    pub(crate) start: u64,
    pub(crate) step: u32,
    pub(crate) flags: CallFlags,
    /// As in the ring's record, as is `weight`.
    pub(crate) sample: u32,
    pub(crate) weight: u32,
    /// On AMD, how many kernels and copies the call has enqueued. `None` if such work does not count as the call's.
    pub(crate) enqueued: Option<u32>,
}

/// A stack that forgets its oldest entry when it is full. A call whose exit is never reported then does not keep its
/// place for good.
#[derive(Default)]
pub(crate) struct BoundedStack<T> {
    entries: [T; MAX_DEPTH],
    depth: usize,
}

impl<T: Copy> BoundedStack<T> {
    #[inline]
    pub(crate) fn push(&mut self, entry: T) {
        if self.depth == MAX_DEPTH {
            self.entries.rotate_left(1);
            self.depth -= 1;
        }
        self.entries[self.depth] = entry;
        self.depth += 1;
    }

    /// Removes and returns the innermost entry that matches. Entries inside it are removed too.
    #[inline]
    pub(crate) fn pop_to(&mut self, matches: impl FnMut(&T) -> bool) -> Option<T> {
        self.depth = self.entries().iter().rposition(matches)?;
        Some(self.entries[self.depth])
    }

    /// The outermost entry comes first.
    #[inline]
    pub(crate) fn entries(&mut self) -> &mut [T] {
        &mut self.entries[..self.depth]
    }
}

/// Where a thread is in the calls of NCCL or RCCL.
#[derive(Default)]
pub(crate) struct OpenCollectives {
    pub(crate) call_depth: u32,
    pub(crate) group_depth: u32,
    /// Whether there are operations whose kernel is still to be launched.
    pub(crate) awaits_kernel: bool,
    /// Whether the outermost call gives the size of its own communicator and the rank in it, and not the parent's.
    pub(crate) knows_members: bool,
}

impl OpenCollectives {
    /// The flags of a call of `function` that has just given the GPU work.
    #[inline]
    pub(crate) fn launch_flags(&self, function: &[u8]) -> CallFlags {
        let launches_kernel = || function.windows(6).any(|word| word == b"Launch");
        if self.awaits_kernel && self.group_depth == 0 && launches_kernel() {
            CallFlags::LAUNCH | CallFlags::COLLECTIVE_KERNEL
        } else {
            CallFlags::LAUNCH
        }
    }
}
