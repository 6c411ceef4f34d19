//! Follows the processes of a job in `/proc`.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;

const PF_FORKNOEXEC: u64 = 0x40;

/// What `/proc/PID/stat` says, which any user may read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Status {
    pub pid: u32,
    pub name: String,
    parent: u32,
    group: u32,
    /// Whether it still runs the program of the process that forked it.
    is_fork: bool,
    pub threads: u32,
    /// In clock ticks since the machine started.
    started: u64,
    pub mapped_bytes: u64,
}

impl Status {
    pub fn of(pid: u32) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    fn parse(stat: &str) -> Option<Self> {
        let (pid, rest) = stat.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        let fields = Vec::from_iter(rest.split(' '));
        // proc(5) numbers the fields from 1, and `fields` starts at the third.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            pid: pid.parse().ok()?,
            name: name.into(),
            parent: field(4)? as u32,
            group: field(5)? as u32,
            is_fork: field(9)? & PF_FORKNOEXEC != 0,
            threads: field(20)? as u32,
            started: field(22)?,
            mapped_bytes: field(23)?,
        })
    }
}

/// A command and the processes below it, with a `T` for each.
#[derive(Debug)]
pub(super) struct Descendants<T> {
    /// `None` if `/proc` is missing, or numbers processes as another namespace does.
    recorder: Option<Status>,
    members: HashMap<u32, T>,
    unrelated: HashSet<u32>,
}

impl<T: Default> Descendants<T> {
    pub fn of(command: u32) -> Self {
        let own = std::process::id();
        let is_own = fs::read_link("/proc/self").is_ok_and(|it| it == Path::new(&own.to_string()));
        let members = HashMap::from([(command, T::default())]);
        Self { recorder: Status::of(own).filter(|_| is_own), members, unrelated: HashSet::new() }
    }

    /// Adds the processes that have started since the last call, and visits all that are alive.
    pub fn visit(&mut self, mut visit: impl FnMut(&Status, &mut T)) {
        let Some(recorder) = &self.recorder else { return };
        let Ok(entries) = fs::read_dir("/proc") else { return };
        let pids = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let pids = HashSet::<u32>::from_iter(pids);
        let is_new = |pid: &&u32| !self.members.contains_key(pid) && !self.unrelated.contains(pid);
        let mut new = Vec::from_iter(pids.iter().filter(is_new).filter_map(|pid| Status::of(*pid)));
        // Parents come before their children.
        new.sort_by_key(|status| (status.started, status.pid));
        for status in new {
            if self.members.contains_key(&status.parent) || is_orphan_of_job(&status, recorder) {
                self.members.insert(status.pid, T::default());
            } else {
                self.unrelated.insert(status.pid);
            }
        }
        self.unrelated.retain(|pid| pids.contains(pid));
        self.members.retain(|pid, _| pids.contains(pid));
        for (pid, state) in &mut self.members {
            // Until its `exec` has completed, the command looks like the recorder.
            let is_itself = |it: &Status| !it.is_fork || it.parent != recorder.pid;
            Status::of(*pid).filter(is_itself).inspect(|status| visit(status, state));
        }
    }
}

/// Whether a process was started in the background by a parent that exited before we saw it. It is
/// then still in the job's process group, but its new parent is outside the job.
fn is_orphan_of_job(process: &Status, recorder: &Status) -> bool {
    // The shell that made the group is outside it too, and is the parent of a whole pipeline.
    let has_same_parent = |member: &Status| member.parent == process.parent;
    process.group == recorder.group
        && process.started >= recorder.started
        && !has_same_parent(recorder)
        && !Status::of(recorder.group).is_some_and(|leader| has_same_parent(&leader))
        && Status::of(process.parent).is_some_and(|parent| parent.group != recorder.group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_spaces_and_brackets() {
        let stat = "41 (a) (b) c) S 7 8 9 0 -1 4194304 1 0 0 0 0 0 0 0 20 0 3 0 1234 5678 1 2\n";
        let (name, started, mapped_bytes) = ("a) (b) c".into(), 1234, 5678);
        let expected = Status {
            pid: 41,
            name,
            parent: 7,
            group: 8,
            is_fork: false,
            threads: 3,
            started,
            mapped_bytes,
        };
        assert_eq!(Status::parse(stat), Some(expected));
    }
}
