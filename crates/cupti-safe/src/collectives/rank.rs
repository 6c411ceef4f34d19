//! Decides whether to take the process's rank from an NCCL communicator or from its environment.

use cupti_records::Process;

use crate::hub::nccl::Membership;

/// A rank, and the size of the job.
type RankAndSize = (Option<u32>, Option<u32>);

#[derive(Debug)]
pub(super) struct Rank {
    process: Process,
    from_environment: RankAndSize,
    /// The size of the communicator that the rank was taken from, or that confirmed it.
    confirmed_size: u32,
    /// The device of the first communicator.
    device: Option<u32>,
    has_several_devices: bool,
}

impl Rank {
    pub fn new(process: Process) -> Self {
        let from_environment = (process.rank, process.world_size);
        let (confirmed_size, device, has_several_devices) = Default::default();
        Self { process, from_environment, confirmed_size, device, has_several_devices }
    }

    /// Whether the process has ranks on several devices, and so has no single rank.
    pub fn has_several_devices(&self) -> bool {
        self.has_several_devices
    }

    /// Returns the updated process record if `joined` changes its rank or the job's size.
    ///
    /// The largest communicator so far is assumed to be the whole job. If it is smaller than the
    /// job size in the environment, it is a subgroup, and the environment is trusted. The exception
    /// is an environment that says rank 0 while the subgroup gives a higher rank, as happens when
    /// all workers inherit `SLURM_PROCID=0`. If the environment gives no job size, its rank is
    /// trusted unless the communicator's is higher.
    pub fn update(&mut self, joined: &Membership) -> Option<Process> {
        let before = (self.process.rank, self.process.world_size);
        let mut place = before;
        self.has_several_devices |=
            joined.device.is_none_or(|device| *self.device.get_or_insert(device) != device);
        if self.has_several_devices {
            place = self.from_environment;
        } else if let (Some(rank), Some(size), None) = (joined.rank, joined.size, joined.split)
            && size > self.confirmed_size.max(1)
        {
            let is_right = match self.from_environment {
                (None, _) => false,
                (Some(given), Some(job)) if size < job => given > 0 || rank == 0,
                (Some(given), None) => given >= rank,
                (Some(_), Some(_)) => false,
            };
            self.confirmed_size = size;
            place = if is_right { self.from_environment } else { (Some(rank), Some(size)) };
        }
        (self.process.rank, self.process.world_size) = place;
        (place != before).then(|| self.process.clone())
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::ProcessId;

    use super::*;

    /// The place after joining communicators, each given as its rank, size and device.
    fn place(environment: RankAndSize, joined: &[(u32, u32, u32)]) -> RankAndSize {
        let mut process = Process::new(ProcessId(1), "host", 1, 1);
        (process.rank, process.world_size) = environment;
        let mut rank = Rank::new(process.clone());
        for &(own, size, device) in joined {
            let (size, device) = (Some(size), Some(device));
            let joined = Membership { rank: Some(own), size, device, ..Membership::default() };
            process = rank.update(&joined).unwrap_or(process);
        }
        (process.rank, process.world_size)
    }

    #[test]
    fn the_first_of_the_largest_communicators_gives_a_missing_rank() {
        let joined = [(1, 2, 0), (5, 8, 0), (2, 8, 0), (0, 4, 0)];
        assert_eq!(place((None, None), &joined), (Some(5), Some(8)));
        assert_eq!(place((None, None), &[(0, 1, 0)]), (None, None));
    }

    #[test]
    fn an_inherited_rank_is_replaced() {
        for job in [None, Some(1), Some(4), Some(16)] {
            assert_eq!(place((Some(0), job), &[(3, 4, 0)]), (Some(3), Some(4)), "{job:?}");
        }
        assert_eq!(place((Some(1), Some(2)), &[(8, 16, 0)]), (Some(8), Some(16)));
    }

    #[test]
    fn a_subgroup_leaves_a_right_rank_alone() {
        assert_eq!(place((Some(6), Some(8)), &[(2, 4, 0)]), (Some(6), Some(8)));
        assert_eq!(place((Some(1), Some(8)), &[(2, 4, 0)]), (Some(1), Some(8)));
        assert_eq!(place((Some(6), None), &[(2, 4, 0)]), (Some(6), None));
    }

    #[test]
    fn a_process_with_ranks_on_two_devices_keeps_what_its_environment_says() {
        assert_eq!(place((None, None), &[(0, 2, 0), (1, 2, 1)]), (None, None));
    }
}
