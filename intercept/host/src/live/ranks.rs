//! Gives each process its rank, before any of its rows is made.
//!
//! A rank comes from the process's framework, or else from its launcher's variables. A framework may know it only after
//! the process has begun to work, so until then the process's records are left in its ring. Processes that have no
//! rank at all and run at the same time are numbered from 0.

use std::time::{Duration, Instant};

use gputap_ring::{RankProspect, RankState, Segment};

/// How long a process is waited for, from its first work and from its connection.
struct Timeouts {
    working: Duration,
    idle: Duration,
}

const IF_POSSIBLE: Timeouts = Timeouts { working: Duration::from_secs(5), idle: Duration::from_secs(30) };
const IF_LIKELY: Timeouts = Timeouts { working: Duration::from_secs(20), idle: Duration::from_secs(300) };
/// The wait also ends when a buffer is this full, so that it never costs a record.
const FULLEST_BUFFER: f64 = 0.25;

/// A process whose rank has not been settled.
pub(super) struct RankWait {
    connected: Instant,
    first_work: Option<Instant>,
}

impl RankWait {
    pub(super) fn new() -> Self {
        Self { connected: Instant::now(), first_work: None }
    }

    pub(super) fn is_over(&mut self, segment: &Segment) -> bool {
        let control = segment.control();
        let state = control.rank();
        let timeouts = match state.prospect() {
            RankProspect::Settled => return true,
            RankProspect::Possible => IF_POSSIBLE,
            RankProspect::Likely => IF_LIKELY,
        };
        if state.has_worked() {
            self.first_work.get_or_insert_with(Instant::now);
        }
        let is_late = match self.first_work {
            Some(first_work) => first_work.elapsed() > timeouts.working,
            None => self.connected.elapsed() > timeouts.idle,
        };
        is_late || state.told().is_some() || control.has_exited() || segment.written_share() > FULLEST_BUFFER
    }
}

/// What a process's rank was made of, when its wait was over.
#[derive(Clone, Copy, Default)]
pub(super) struct Claim {
    /// The rank that its framework or its launcher gave it.
    given: Option<i32>,
    /// Whether it has a framework and has launched nothing, like the parent of spawned ranks.
    is_idle: bool,
}

impl Claim {
    pub(super) fn of(state: RankState<'_>, from_launcher: Option<i32>) -> Self {
        let is_idle = state.prospect() != RankProspect::Settled && !state.has_worked();
        Self { given: state.told().or(from_launcher).or(state.guess()), is_idle }
    }
}

/// A process that is running, or that ran beside one whose rank is not settled.
struct Member {
    /// Processes are numbered in the order in which they connect.
    serial: u64,
    /// The newest process that had connected when this one ended.
    last_neighbour: u64,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// With its launcher's rank, if it has one.
    Waiting(Option<i32>),
    Given(i32),
    Numbered(i32),
    Idle,
}

/// The ranks that are in use.
#[derive(Default)]
pub(super) struct Ranks {
    members: Vec<Member>,
    newest: u64,
}

impl Ranks {
    pub(super) fn connected(&mut self, serial: u64, from_launcher: Option<i32>) {
        self.newest = serial;
        self.members.push(Member { serial, last_neighbour: u64::MAX, standing: Standing::Waiting(from_launcher) });
    }

    pub(super) fn ended(&mut self, serial: u64) {
        for member in self.members.iter_mut().filter(|member| member.serial == serial) {
            member.last_neighbour = member.last_neighbour.min(self.newest);
        }
        let waiting = self.members.iter().filter(|member| matches!(member.standing, Standing::Waiting(_)));
        let oldest_waiting = waiting.map(|member| member.serial).min().unwrap_or(u64::MAX);
        self.members.retain(|member| member.last_neighbour >= oldest_waiting);
    }

    /// Settles the rank of a process.
    pub(super) fn assign(&mut self, serial: u64, claim: Claim) -> i32 {
        let Some(index) = self.members.iter().position(|member| member.serial == serial) else { return 0 };
        let standing = match claim.given {
            Some(rank) => Standing::Given(rank),
            None if claim.is_idle => Standing::Idle,
            None => Standing::Numbered(self.lowest_free_beside(&self.members[index])),
        };
        self.members[index].standing = standing;
        match standing {
            Standing::Given(rank) | Standing::Numbered(rank) => rank,
            Standing::Waiting(_) | Standing::Idle => 0,
        }
    }

    /// Ranks that were given to later processes do not count. So a parent's rank does not depend on whether its wait
    /// ends before it has started its ranks or after.
    fn lowest_free_beside(&self, process: &Member) -> i32 {
        let mut taken = Vec::new();
        for other in &self.members {
            let ran_together = other.serial <= process.last_neighbour && process.serial <= other.last_neighbour;
            match other.standing {
                Standing::Given(rank) | Standing::Waiting(Some(rank))
                    if ran_together && other.serial < process.serial =>
                {
                    taken.push(rank)
                }
                Standing::Numbered(rank) if ran_together => taken.push(rank),
                _ => {}
            }
        }
        (0..i32::MAX).find(|rank| !taken.contains(rank)).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::{Claim, Ranks};

    const UNRANKED: Claim = Claim { given: None, is_idle: false };

    #[test]
    fn processes_that_ran_together_differ_in_whatever_order_they_settle() {
        let mut ranks = Ranks::default();
        ranks.connected(1, None);
        ranks.connected(2, None);
        assert_eq!(ranks.assign(2, UNRANKED), 0);
        ranks.ended(2);
        assert_eq!(ranks.assign(1, UNRANKED), 1);
    }

    #[test]
    fn a_worker_that_settles_before_its_parent_does_not_take_the_rank_from_the_launcher() {
        let mut ranks = Ranks::default();
        ranks.connected(1, Some(0));
        ranks.connected(2, None);
        assert_eq!(ranks.assign(2, UNRANKED), 1);
    }

    #[test]
    fn processes_that_follow_each_other_reuse_a_rank() {
        let mut ranks = Ranks::default();
        ranks.connected(1, None);
        for serial in 2..5 {
            ranks.connected(serial, None);
            assert_eq!(ranks.assign(serial, UNRANKED), 0);
            ranks.ended(serial);
        }
        assert_eq!(ranks.assign(1, Claim { given: None, is_idle: true }), 0);
        ranks.ended(1);
        assert!(ranks.members.is_empty());
    }

    #[test]
    fn the_parent_of_spawned_ranks_adds_no_rank() {
        let mut ranks = Ranks::default();
        ranks.connected(1, None);
        for rank in 0..3 {
            ranks.connected(2 + rank as u64, None);
            assert_eq!(ranks.assign(2 + rank as u64, Claim { given: Some(rank), is_idle: false }), rank);
        }
        assert_eq!(ranks.assign(1, UNRANKED), 0);
    }
}
