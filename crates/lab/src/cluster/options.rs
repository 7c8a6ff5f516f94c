//! What a cluster is made of.

/// What a [`Cluster`](super::Cluster) is started with.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) nodes: usize,
    disks: bool,
    pub(crate) guests: bool,
    pub(crate) scheduler: bool,
    pub(crate) controller_manager: Option<Vec<String>>,
    pub(crate) api_server: Vec<String>,
    pub(crate) is_oldest: bool,
}

impl Options {
    /// etcd, the API server and kube-controller-manager, with no scheduler. It needs no privileges.
    pub fn control_plane() -> Self {
        Self::nodes(0)
    }

    /// The same, of the oldest Kubernetes that the chart accepts.
    pub fn oldest_control_plane() -> Self {
        Self { is_oldest: true, ..Self::control_plane() }
    }

    /// The control plane with a scheduler, and real nodes named `node-1`, `node-2` and so on. They
    /// need root.
    pub fn nodes(count: usize) -> Self {
        Self {
            nodes: count,
            disks: false,
            guests: false,
            scheduler: count > 0,
            controller_manager: Some(vec![]),
            api_server: vec![],
            is_oldest: false,
        }
    }

    /// Declares that disks will be made although there are no nodes, so that root is needed all the
    /// same.
    pub fn with_disks(mut self) -> Self {
        self.disks = true;
        self
    }

    /// Declares that [guests](super::Cluster::add_guest) will be added. They need root.
    pub fn with_guests(mut self) -> Self {
        self.guests = true;
        self
    }

    /// Runs kube-scheduler, or leaves it out.
    pub fn scheduler(mut self, run: bool) -> Self {
        self.scheduler = run;
        self
    }

    /// Adds a flag to kube-controller-manager, such as `--controllers=*,-statefulset-controller`.
    /// It overrides the lab's own, which lift the client's rate limit.
    pub fn controller_manager_flag(mut self, flag: impl Into<String>) -> Self {
        self.controller_manager.get_or_insert_default().push(flag.into());
        self
    }

    /// Leaves kube-controller-manager out. Real pods do not start without it.
    pub fn without_controller_manager(mut self) -> Self {
        self.controller_manager = None;
        self
    }

    /// Adds a flag to the API server.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server.push(flag.into());
        self
    }

    /// Why such a cluster cannot run here, or `None` if it can.
    pub fn missing_privileges(&self) -> Option<&'static str> {
        let of_nodes = if self.needs_root() { crate::missing_privileges() } else { None };
        of_nodes.or_else(|| self.guests.then(crate::privileges::missing_for_guests).flatten())
    }

    pub(super) fn needs_root(&self) -> bool {
        self.has_network() || self.disks
    }

    pub(super) fn has_network(&self) -> bool {
        self.nodes > 0 || self.guests
    }
}
