//! Parts the processes of a merged trace whose pids have no labels. A GPU's events have the GPU's number as their pid,
//! so only their place in the file says whose they are.

use foldhash::HashMap;

const MAX_PIDS: usize = 10_000;

#[derive(Default)]
pub(super) struct Unlabelled {
    /// The pids of the host's events, in the order of their first.
    hosts: Vec<i64>,
    /// The index of the latest of them.
    current: usize,
    /// Whether the processes' events are mixed, as in a trace that was sorted by time.
    are_mixed: bool,
    /// The host of each GPU's pid.
    owners: HashMap<i64, usize>,
}

impl Unlabelled {
    /// The label of an event's process, which is empty for the first.
    pub(super) fn label(&mut self, pid: Option<i64>, is_on_host: bool) -> String {
        let owner = match pid {
            Some(pid) if is_on_host => self.host(pid),
            Some(pid) => self.owner(pid),
            None => self.current,
        };
        if owner == 0 { String::new() } else { self.hosts[owner].to_string() }
    }

    fn host(&mut self, pid: i64) -> usize {
        if self.hosts.get(self.current) != Some(&pid) {
            if let Some(known) = self.hosts.iter().position(|&host| host == pid) {
                (self.current, self.are_mixed) = (known, true);
            } else if self.hosts.len() < MAX_PIDS {
                self.current = self.hosts.len();
                self.hosts.push(pid);
            }
        }
        self.current
    }

    fn owner(&mut self, gpu: i64) -> usize {
        let owner = match self.owners.get(&gpu) {
            Some(&known) if self.are_mixed => known,
            // Where ranks run in step, another's launch can come between a rank's launch and its first kernel.
            None if self.hosts.len() > 1 => {
                let is_free = |host: &usize| !self.owners.values().any(|owner| owner == host);
                [self.current].into_iter().chain(0..self.hosts.len()).find(is_free).unwrap_or(self.current)
            }
            _ => self.current,
        };
        if self.owners.len() < MAX_PIDS {
            self.owners.insert(gpu, owner);
        }
        owner
    }
}
