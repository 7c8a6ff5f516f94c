//! Most seeds mix everything. The rest dwell on what would otherwise be rare.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Theme {
    Mixed,
    /// No undo period and every fault, while the user takes deletions back just as erasing begins.
    AgentRaces,
    RecyclerRaces,
    /// No faults, so that each edit of a Retain class, and each pause, is soon binding.
    Policies,
    /// A StatefulSet on agents' disks that rolls out and loses nodes.
    Replicas,
    /// Undo periods are changed and removed, and classes deleted, under bound and held volumes.
    Promises,
    /// Disks are swapped, unplugged and resized, and nodes reboot.
    Hardware,
    /// Small pools, whose volumes are made, grown and given up at any moment.
    Pools,
    /// A StatefulSet's volumes are moved between agents' disks, and the moves cancelled at any moment.
    Moves,
    /// A replica's claims are deleted and made again, and `restore --swap` or `rebind` puts the old data back.
    Swaps,
}

impl Theme {
    pub fn of(seed: u64) -> Self {
        match seed % 20 {
            0..3 => Self::AgentRaces,
            3..5 => Self::RecyclerRaces,
            5 => Self::Policies,
            6 => Self::Replicas,
            7..10 => Self::Promises,
            10..12 => Self::Hardware,
            16 => Self::Swaps,
            17 => Self::Moves,
            18..20 => Self::Pools,
            _ => Self::Mixed,
        }
    }

    pub(crate) fn is_race(self) -> bool {
        matches!(self, Self::AgentRaces | Self::RecyclerRaces)
    }
}
