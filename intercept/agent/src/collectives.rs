//! Calls of NCCL and RCCL: each operation's number, and which launch is its kernel's.
//!
//! Both libraries launch one kernel for a call, or one for all the calls of a group when the outermost group ends.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use gputap_ring::record::{Collective, CollectiveFlags, NONE, UNKNOWN};

use crate::name::Name;
use crate::thread::Thread;
use crate::word_table::word;

/// After `nccl`, the name of a function that moves data starts with one of these.
const OPERATIONS: [&str; 10] =
    ["AllReduce", "AllGather", "Reduce", "Broadcast", "AlltoAll", "AllToAll", "Gather", "Scatter", "Send", "Recv"];
/// These functions give the size of their own communicator. Others, such as a split, give the parent's.
const WITH_OWN_MEMBERS: [&str; 3] = ["CommInitRank", "CommDestroy", "CommAbort"];

/// How many streams are being captured into graphs.
pub(crate) static OPEN_CAPTURES: AtomicU32 = AtomicU32::new(0);
/// Whether the process has called NCCL or RCCL.
pub(crate) static HAS_COLLECTIVES: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);

/// The arguments of a call, as far as they are known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arguments {
    /// An id that is the same on every rank.
    pub(crate) communicator: Option<u64>,
    pub(crate) bytes: Option<u64>,
    pub(crate) peer: Option<i32>,
    pub(crate) parent: Option<u64>,
    pub(crate) size: Option<i32>,
    /// This process's rank in the communicator.
    pub(crate) member: Option<i32>,
    /// The key of a split, which orders the new communicator's ranks.
    pub(crate) key: Option<i32>,
}

impl Thread {
    /// A function of the library begins. The functions that it calls itself are no operations of the job's.
    pub(crate) fn enter_collective_call(&mut self, function: Name<'_>, arguments: Arguments) {
        let name = function.bytes.strip_prefix(b"nccl").unwrap_or_default();
        let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
        HAS_COLLECTIVES.store(true, Relaxed);
        let open = &mut self.collectives;
        open.call_depth += 1;
        match name {
            b"GroupStart" => open.group_depth += 1,
            b"GroupEnd" | b"GroupSimulateEnd" => open.group_depth = open.group_depth.saturating_sub(1),
            _ if open.call_depth > 1 => {}
            _ if starts_with_any(&OPERATIONS) => self.write_operation(function, arguments),
            _ => {
                open.knows_members = starts_with_any(&WITH_OWN_MEMBERS);
                self.write_membership(arguments);
            }
        }
    }

    /// A function of the library ends. `created` describes the communicator that it has made, if any.
    pub(crate) fn leave_collective_call(&mut self, created: Arguments) {
        self.write_membership(created);
        let open = &mut self.collectives;
        open.call_depth = open.call_depth.saturating_sub(1);
        if open.call_depth + open.group_depth == 0 {
            open.awaits_kernel = false;
        }
    }

    /// Operations are numbered here and not in gputap, so that the ranks' numbers agree even if a record is lost.
    fn write_operation(&mut self, function: Name<'_>, arguments: Arguments) {
        let point_to_point = arguments.peer.map(|peer| (peer, function.id));
        let counter = arguments.communicator.and_then(|id| word((id, point_to_point)));
        let sequence = counter.map_or(UNKNOWN, |counter| counter.fetch_add(1, Relaxed));
        if !self.session.settings.markers {
            return;
        }
        let mut flags = CollectiveFlags::empty();
        flags.set(CollectiveFlags::FIRST, !self.collectives.awaits_kernel);
        flags.set(CollectiveFlags::CAPTURED, OPEN_CAPTURES.load(Relaxed) > 0);
        flags.set(CollectiveFlags::UNSAMPLED, self.session.is_between_samples());
        self.collectives.awaits_kernel = true;
        let record = Collective { sequence, ..self.collective_record(function, arguments, flags) };
        self.emitter.emit(&record, &[function]);
    }

    fn write_membership(&mut self, mut arguments: Arguments) {
        if let (Some(member), Some(size), true) = (arguments.member, arguments.size, self.collectives.knows_members) {
            self.session.rank_sources.joined_communicator(self.session.control(), member, size);
        }
        let describes_members = arguments.size.is_some() || arguments.parent.is_some();
        if !self.session.settings.markers || arguments.communicator.is_none() || !describes_members {
            return;
        }
        if !self.collectives.knows_members {
            arguments.size = None;
            arguments.member = None;
        }
        let record = self.collective_record(Name::default(), arguments, CollectiveFlags::MEMBERSHIP);
        self.emitter.emit(&record, &[]);
    }

    fn collective_record(&self, name: Name<'_>, arguments: Arguments, mut flags: CollectiveFlags) -> Collective {
        let or_none = |number: Option<i32>| number.map_or(NONE, |number| number as u32);
        flags.set(CollectiveFlags::PAUSED, self.session.is_paused());
        Collective {
            name: name.id,
            time: self.session.now(),
            communicator: arguments.communicator.unwrap_or(0),
            parent: arguments.parent.unwrap_or(0),
            sequence: UNKNOWN,
            bytes: arguments.bytes.unwrap_or(UNKNOWN),
            peer: or_none(arguments.peer.or(arguments.key)),
            member: or_none(arguments.member),
            size: or_none(arguments.size),
            step: self.step(),
            flags,
        }
    }
}
