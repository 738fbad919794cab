//! Carries out what a process's watchdog wants: finds out where a silent process is, and writes the rows of `hangs`.

use std::time::{Duration, Instant};

use gputap_core::SourceOutput;
use gputap_ring::Segment;
use gputap_tables::{Hang, describe_hang, printable, unix_now_ns};
use rustix::process::Pid;

use super::decode::{DecodeState, Decoder, Names};
use super::life::{End, stat_field};
use super::stacks::Stacks;
use super::watchdog::{Action, Exit, Limits, Whereabouts};

/// A row of `hangs` lists at most this many open ranges.
const MAX_RANGES: usize = 64;
/// Ranks wait for one that saves a checkpoint or compiles. They get this many times `hang_after`, which by default is still
/// less than the ten minutes after which PyTorch ends the job.
const PATIENCE_FOR_A_BUSY_RANK: u32 = 4;
/// A process that uses less of a core than this is not working.
const BUSY_SHARE: f64 = 0.1;

/// What is known beside the process's own records.
#[derive(Clone, Copy)]
pub(super) struct Signs {
    pub(super) limits: Limits,
    /// Whether the interceptor had answered the last flush before its ring was read. `None` if it never does.
    pub(super) has_flushed: Option<bool>,
    /// Whether a process of this capture has had nothing on its GPU and worked on the CPU, within `hang_after`.
    pub(super) a_rank_is_busy: bool,
}

/// Who has been told of the present silence.
#[derive(Clone, Copy, Default, PartialEq)]
enum Told {
    #[default]
    Nobody,
    TheTable,
    TheUser,
}

#[derive(Default)]
pub(super) struct Watch {
    told: Told,
    /// When the process's processor time was last read, and what it was.
    last_reading: Option<(Instant, Duration)>,
    is_busy: bool,
}

/// The user and system time of all of a process's threads, which proc(5) has as the 14th and 15th field.
fn processor_time(pid: Pid) -> Option<Duration> {
    let ticks = stat_field(pid, 14)? + stat_field(pid, 15)?;
    Some(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
}

/// How long its main thread has waited for a free processor. On a crowded host, a process that works gets little time.
fn run_queue_time(pid: Pid) -> Option<Duration> {
    let figures = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?;
    Some(Duration::from_nanos(figures.split(' ').nth(1)?.parse().ok()?))
}

impl Watch {
    pub(super) fn is_busy_on_the_host(&mut self, pid: Pid, decoder: &Decoder, limits: Limits) -> bool {
        let interval = limits.hang_after / 4;
        if !decoder.has_peers || decoder.watchdog.silence(unix_now_ns()) < interval {
            (self.last_reading, self.is_busy) = (None, false);
        } else if self.last_reading.is_none_or(|(when, _)| when.elapsed() >= interval) {
            let used = processor_time(pid).unwrap_or_default() + run_queue_time(pid).unwrap_or_default();
            let earlier = self.last_reading.replace((Instant::now(), used));
            // A thread that waits for the GPU spins, so only a process with no work to wait for can be told to be busy.
            self.is_busy = decoder.watchdog.stuck.is_none()
                && decoder.correlator.launches_without_work(0) == 0
                && earlier
                    .is_some_and(|(when, before)| used.saturating_sub(before) > when.elapsed().mul_f64(BUSY_SHARE));
        }
        self.is_busy
    }

    /// Says whether a hang has just begun.
    pub(super) fn check(
        &mut self,
        decoder: &mut Decoder,
        (segment, stacks): (&Segment, Option<&Stacks>),
        Signs { limits, has_flushed, a_rank_is_busy }: Signs,
        state: &mut DecodeState,
        output: &mut SourceOutput,
    ) -> bool {
        let now_ns = unix_now_ns();
        let may_wait_for_that_rank = a_rank_is_busy && decoder.has_peers && !limits.idle_is_hang;
        let patience = if may_wait_for_that_rank { PATIENCE_FOR_A_BUSY_RANK } else { 1 };
        let limits = Limits { hang_after: limits.hang_after.saturating_mul(patience), ..limits };
        match decoder.watchdog.check(now_ns, decoder.was_paused(now_ns, state), has_flushed, limits) {
            None => return false,
            Some(Action::Flush { has_progressed }) => {
                if let Some(collectives) = decoder.correlator.collectives().filter(|_| has_progressed) {
                    collectives.forget_unfinished();
                }
                segment.control().request_flush();
                return false;
            }
            Some(Action::BeginSilence) => {
                let mut whereabouts = whereabouts(decoder, segment, has_flushed, &mut state.names);
                whereabouts.may_be_waiting |= limits.idle_is_hang;
                whereabouts.stack = stacks.and_then(|stacks| stacks.of_all_threads(decoder.last_launcher));
                let has_peers = decoder.has_peers || whereabouts.collective.is_some();
                let hang = decoder.watchdog.begin_silence(now_ns, whereabouts);
                self.told = match hang.state.as_str() {
                    "silent" => Told::TheUser,
                    _ if has_peers => Told::TheTable,
                    _ => Told::Nobody,
                };
                self.write(decoder, &hang, output);
                return self.told == Told::TheUser;
            }
            Some(Action::EndSilence(hang)) => self.write(decoder, &hang, output),
        }
        false
    }

    /// Ends the silence of a process that has ended, if there is one.
    pub(super) fn finish(&mut self, decoder: &mut Decoder, end: End, has_exited: bool, output: &mut SourceOutput) {
        let exit = match end {
            _ if !has_exited => Exit::Abrupt,
            End::Died(Some(status)) if !status.success() => Exit::Failure,
            _ => Exit::Success,
        };
        if let Some(hang) = decoder.watchdog.finish(unix_now_ns(), exit) {
            self.write(decoder, &hang, output);
        }
    }

    fn write(&self, decoder: &Decoder, hang: &Hang, output: &mut SourceOutput) {
        if self.told != Told::Nobody {
            output.push(&decoder.origin, hang);
            output.flush();
        }
        if self.told == Told::TheUser {
            tracing::warn!("{}", describe_hang(decoder.origin.rank, hang));
        }
    }
}

fn whereabouts(decoder: &mut Decoder, segment: &Segment, has_flushed: Option<bool>, names: &mut Names) -> Whereabouts {
    let open = segment.range_stacks().flat_map(|stack| stack.open_ranges()).take(MAX_RANGES);
    let open_ranges: Vec<_> = open.map(|range| printable(&names.get(range.name), 200).into()).collect();
    let mut whereabouts = Whereabouts { open_ranges, ..Whereabouts::default() };
    let is_in_a_call = whereabouts.open_ranges.iter().any(|name| name.starts_with("nccl"));
    let has_work_pending = match has_flushed {
        Some(has_flushed) => !has_flushed,
        // AMD's library hands over no unfinished work, and gives no record of some copies.
        None => {
            decoder.correlator.launches_without_work(0)
                > u64::from(!names.get(decoder.last_launch_name).contains("Launch"))
        }
    };
    whereabouts.may_be_waiting =
        is_in_a_call || has_work_pending || (decoder.watchdog.is_untraced && !decoder.seems_to_rest());
    if let Some(collectives) = decoder.correlator.collectives() {
        let waiting_in = collectives.waiting_in(decoder.watchdog.stuck.as_ref(), is_in_a_call);
        whereabouts.is_in_collective = waiting_in.is_some();
        whereabouts.collective = waiting_in.or_else(|| collectives.last_call().cloned());
    }
    whereabouts
}
