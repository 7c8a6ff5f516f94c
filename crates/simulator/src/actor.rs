//! Whoever acts in a run. All but the user can be stalled.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Actor {
    /// Holystone's processes, each with its number.
    Agent(u32),
    Controller(u32),
    Restore(u32),
    /// The `rebind` controller, which restores in an admin's place.
    Rebind(u32),
    /// Any other of an admin's commands.
    Command(u32),
    User,
    Binder,
    Scheduler,
    Kubelet,
    /// Stops containers, which may be long after their pods are gone.
    ContainerRuntime,
    Eraser,
    /// A cleanup Job's pod that starts after its Job is gone.
    LatePod,
    JobController,
    Provisioner,
    Collector,
}

impl Actor {
    pub const KUBERNETES: [Self; 8] = [
        Self::Binder,
        Self::Scheduler,
        Self::Kubelet,
        Self::ContainerRuntime,
        Self::Eraser,
        Self::JobController,
        Self::Provisioner,
        Self::Collector,
    ];

    pub fn is_agent(self) -> bool {
        matches!(self, Self::Agent(_))
    }

    pub fn is_controller(self) -> bool {
        matches!(self, Self::Controller(_))
    }

    pub fn is_command(self) -> bool {
        matches!(self, Self::Command(_))
    }

    pub fn restores(self) -> bool {
        matches!(self, Self::Restore(_) | Self::Rebind(_))
    }

    /// Whoever may take a volume from its claim.
    pub fn is_person(self) -> bool {
        self == Self::User || self.restores()
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase().replace('(', "-").replace(')', ""))
    }
}
