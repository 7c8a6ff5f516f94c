//! Whether a volume's node and disk are there. In doubt, they count as present.

use std::fmt;
use std::sync::Arc;

use holystone_api::disk::{Identity, LocalDisk, State};
use holystone_api::fate::Facts;
use holystone_api::kubernetes::{Class, Node, NodeSelectorTerm, Requirement, Volume};
use holystone_api::names::LOST_SINCE;
use holystone_api::{Meta, Object, names, time};
use jiff::Timestamp;

/// A way to look a node up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pin {
    Name(String),
    Label(String, String),
}

impl Pin {
    /// Every pin that finds this node.
    pub fn all_of(node: &Node) -> impl Iterator<Item = Self> {
        let labels = node.metadata.labels.iter();
        let labels = labels.map(|(name, value)| Self::Label(name.clone(), value.clone()));
        labels.chain([Self::Name(node.name().to_owned())])
    }

    /// Pins that between them find every node that may have the volume, the most specific first. There are none if
    /// the volume cannot be lost with a node: it is not local, or its affinity is not understood or names no node.
    pub fn of_volume(volume: &Volume) -> Vec<Self> {
        let pins = || {
            let selector = volume.required_nodes().filter(|_| volume.is_on_a_node())?;
            selector.admits(&Node::default())?;
            let terms = selector.node_selector_terms.iter().map(Self::of_term);
            Some(terms.collect::<Option<Vec<_>>>()?.concat()).filter(|pins| !pins.is_empty())
        };
        let agent = volume.metadata.label(names::NODE).map(|node| Self::Name(node.to_owned()));
        let mut pins: Vec<_> =
            pins().map(|pins| agent.into_iter().chain(pins).collect()).unwrap_or_default();
        pins.retain(|pin| !matches!(pin, Self::Name(name) if name.is_empty()));
        pins.dedup();
        pins
    }

    fn of_term(term: &NodeSelectorTerm) -> Option<Vec<Self>> {
        let lists = |requirement: &&Requirement| requirement.operator == "In";
        let mut labels = term.match_expressions.iter().filter(lists);
        let hostnames = labels.clone().filter(|label| label.key == names::HOSTNAME);
        // Names and hostname labels get mixed up, and a node that matches either is not gone.
        let named: Vec<_> = (term.match_fields.iter().filter(lists).chain(hostnames))
            .flat_map(|requirement| &requirement.values)
            .flat_map(|name| [Self::Name(name.clone()), Self::hostname(name)])
            .collect();
        if !named.is_empty() {
            return Some(named);
        }
        let label = labels.next()?;
        Some(
            label
                .values
                .iter()
                .map(|value| Self::Label(label.key.clone(), value.clone()))
                .collect(),
        )
    }

    pub(super) fn hostname(name: &str) -> Self {
        Self::Label(names::HOSTNAME.to_owned(), names::label_value(name))
    }

    pub fn finds(&self, node: &Node) -> bool {
        match self {
            Self::Name(name) => node.name() == name,
            Self::Label(label, value) => node.metadata.label(label) == Some(value),
        }
    }

    fn is_name(&self) -> bool {
        !matches!(self, Self::Label(label, _) if label != names::HOSTNAME)
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Label(label, value) => write!(f, "{label}={value}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    Node { node: String },
    Disk { node: String, disk: String },
}

impl Loss {
    pub fn node(&self) -> &str {
        let (Self::Node { node } | Self::Disk { node, .. }) = self;
        node
    }

    pub fn is_node(&self) -> bool {
        matches!(self, Self::Node { .. })
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node { node } => write!(f, "node {node} is gone"),
            Self::Disk { node, disk } => write!(f, "disk {disk} is missing on node {node}"),
        }
    }
}

/// A volume, and what is known of the place where its data is.
#[derive(Clone, Debug, Default)]
pub struct Located {
    pub volume: Arc<Volume>,
    pub class: Option<Arc<Class>>,
    /// The disk behind one of the agent's volumes.
    pub disk: Option<Arc<LocalDisk>>,
    /// At least the nodes that [`Pin::of_volume`] finds.
    pub nodes: Vec<Arc<Node>>,
}

impl Located {
    pub fn is_local(&self) -> bool {
        self.volume.is_on_a_node() && self.volume.required_nodes().is_some()
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts::new(&self.volume, self.class.as_deref()).with_disk(self.disk.as_deref())
    }

    pub fn is_agents(&self) -> bool {
        self.facts().is_agents()
    }

    /// The nodes that its affinity admits, and those that it names even if their labels have changed.
    pub fn homes(&self) -> impl Iterator<Item = &Node> {
        let pins = Pin::of_volume(&self.volume);
        self.nodes.iter().map(|node| &**node).filter(move |node| {
            self.admits(node) || pins.iter().any(|pin| pin.is_name() && pin.finds(node))
        })
    }

    pub fn admits(&self, node: &Node) -> bool {
        self.volume.required_nodes().and_then(|selector| selector.admits(node)) != Some(false)
    }

    /// A loss that can cost a claim. A weak identity may only have changed, so a disk with one is never lost.
    pub fn loss(&self) -> Option<Loss> {
        let is_weak = self.disk.as_ref().is_some_and(|disk| disk.spec.identity.weak);
        self.absence().filter(|loss| loss.is_node() || !is_weak)
    }

    /// Like [`Self::loss`], but also for a disk with a weak identity. It is enough to retire a PV that has no claim.
    pub(super) fn absence(&self) -> Option<Loss> {
        let pin = Pin::of_volume(&self.volume).into_iter().next()?;
        if self.homes().next().is_none() {
            return Some(Loss::Node { node: pin.to_string() });
        }
        missing_disk(self.disk.as_deref()?, self.homes())
    }

    /// Its node is there but not Ready, so the state of its data is unknown.
    pub fn is_silent(&self) -> bool {
        self.homes().next().is_some() && !self.homes().any(Node::is_ready)
    }

    /// From when the delay counts, once the loss has been noted on the PV.
    pub fn lost_since(&self) -> Option<Timestamp> {
        lost_since(&self.volume.metadata, self.disk.as_deref())
    }
}

/// Its agent has not found it anywhere on its node.
pub(super) fn is_gone(disk: &LocalDisk) -> bool {
    disk.status.state == State::Missing && disk.metadata.annotation(names::FOUND_AT).is_none()
}

/// If the node is not Ready, its agent's report may be out of date.
pub(super) fn missing_disk<'a>(
    disk: &LocalDisk,
    mut nodes: impl Iterator<Item = &'a Node>,
) -> Option<Loss> {
    let is_reported =
        is_gone(disk) && nodes.any(|node| node.name() == disk.spec.node && node.is_ready());
    is_reported.then(|| Loss::Disk { node: disk.spec.node.clone(), disk: disk.name().to_owned() })
}

/// The time in the object's note, unless the disk has been back since then.
pub(super) fn lost_since(noted_on: &Meta, disk: Option<&LocalDisk>) -> Option<Timestamp> {
    let noted = time::parse(noted_on.annotation(LOST_SINCE)?)?;
    let missing = disk.filter(|disk| disk.status.state == State::Missing);
    Some(noted.max(missing.and_then(|disk| disk.status.since).unwrap_or(noted)))
}

/// Whether this is the disk that the volume was published for.
pub(crate) fn backs(disk: &LocalDisk, volume: &Volume) -> bool {
    disk.status.persistent_volume.as_deref() == Some(volume.name())
        && Identity::of(volume).is_some_and(|identity| identity.id == disk.spec.identity.id)
}
