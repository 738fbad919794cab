//! The records that AMD's decoder passes to its callbacks, laid out as in its header.
#![allow(unsafe_code)]

/// The address of an instruction. If both fields are 0, it is unknown.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub(super) struct Pc {
    pub(super) address: u64,
    /// The code object's id.
    pub(super) object: u64,
}

/// Where a wave runs.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct WaveLocation {
    pub(super) compute_unit: u8,
    pub(super) simd: u8,
    pub(super) slot: u8,
}

/// The start or the end of a wave, on any compute unit.
#[repr(C)]
pub(super) struct Occupancy {
    pub(super) pc: Pc,
    pub(super) time: u64,
    _reserved: u8,
    pub(super) location: WaveLocation,
    flags: u32,
}

impl Occupancy {
    pub(super) fn is_start(&self) -> bool {
        self.flags & 1 != 0
    }
}

/// A reading of four counters on one compute unit. The second bank has the fifth to the eighth.
#[repr(C)]
pub(super) struct Counts {
    pub(super) time: i64,
    pub(super) values: [u16; 4],
    pub(super) compute_unit: u8,
    pub(super) bank: u8,
}

/// One execution of an instruction.
#[repr(C)]
pub(super) struct Execution {
    category_and_stall: u32,
    pub(super) duration: i32,
    pub(super) time: i64,
    pub(super) pc: Pc,
}

impl Execution {
    pub(super) fn category(&self) -> u32 {
        self.category_and_stall & 0xff
    }

    pub(super) fn stall(&self) -> u32 {
        self.category_and_stall >> 8
    }
}

#[repr(C)]
pub(super) struct Wave {
    pub(super) location: WaveLocation,
    _reserved: [u8; 13],
    pub(super) begin: i64,
    pub(super) end: i64,
    state_count: usize,
    execution_count: usize,
    states: *const [i32; 2],
    executions: *const Execution,
}

/// # Safety
/// `first` is null, or points to `count` values that stay valid for `'a`.
pub(super) unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller promises this.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

impl Wave {
    /// Each state that the wave was in, and for how many cycles.
    pub(super) fn states(&self) -> &[[i32; 2]] {
        // SAFETY: a wave is only ever borrowed from the decoder, whose arrays live as long as the wave.
        unsafe { array(self.states, self.state_count) }
    }

    pub(super) fn executions(&self) -> &[Execution] {
        // SAFETY: a wave is only ever borrowed from the decoder, whose arrays live as long as the wave.
        unsafe { array(self.executions, self.execution_count) }
    }
}
