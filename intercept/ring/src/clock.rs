//! The cheap clock that stamps the job's own records. gputap turns its ticks into time.

use rustix::time::{ClockId, clock_gettime};

/// A source of ticks that rise steadily and agree between threads and processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ticks {
    /// The processor's time-stamp counter.
    Tsc,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    Monotonic,
}

impl Ticks {
    /// The cheapest source that is right on this machine: the TSC only where the kernel itself trusts it.
    pub fn best() -> Self {
        let source = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        if source.is_ok_and(|name| name.trim() == "tsc") { Self::Tsc } else { Self::Monotonic }
    }

    /// The present tick.
    #[inline]
    pub fn now(self) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Tsc {
            #[allow(unsafe_code)]
            // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
            return unsafe { std::arch::x86_64::_rdtsc() };
        }
        let time = clock_gettime(ClockId::Monotonic);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
}

impl std::fmt::Display for Ticks {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{self:?}")
    }
}

impl std::str::FromStr for Ticks {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        [Self::Tsc, Self::Monotonic].into_iter().find(|ticks| ticks.to_string() == text).ok_or(())
    }
}
