//! The cluster that a seed starts from, and the objects that its user creates.

use fastrand::Rng;
use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::disk::{DiskKind, Identity};
use holystone_api::kubernetes::{Claim, Class, Node, Pod, Volume};
use holystone_api::names::{REPLACE_LOST_AFTER, UNSTICK};
use holystone_api::pool::{DRIVER, VolumeName};
use holystone_api::saved::Namespace;
use holystone_api::{Object, Write, names};
use holystone_controllers::statefulset::StatefulSet;
use serde_json::{Value, json};

use crate::kubernetes::Driver;
use crate::machines::{DISK_ANNOTATION, Disk, RANGE, Source, Store};
use crate::server::merge;
use crate::theme::Theme;
use crate::world::World;

pub const OWN_NAMESPACE: &str = "holystone";
pub const TENANT_NAMESPACE: &str = "tenants";
pub const AGENT_CLASS: &str = "disks";
pub const STATIC_CLASS: &str = "static";
pub const PROVISIONED_CLASS: &str = "cloud";
/// Also the name of its pool, on every node.
pub const POOL_CLASS: &str = "pooled";
pub const CSI_DRIVER: &str = "csi.example.com";
/// Holystone leaves its volumes alone, whatever their annotations say.
pub const STATIC_PROVISIONER: &str = "local-volume-provisioner-n0";
pub const AGENT_FOLDER: &str = "/disks";
pub const BROKEN_IMAGE: &str = "broken";

/// Small, so that actors often meet on one volume.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub theme: Theme,
    pub classes: &'static [&'static str],
    pub nodes: usize,
    /// Of each class, on each node.
    pub disks: usize,
    /// It uses the first class.
    pub has_set: bool,
    pub jobs: bool,
    /// Of every local disk.
    pub kind: DiskKind,
    pub has_weak_identities: bool,
    pub erases_new_disks: bool,
    /// The name that the provisioner goes by.
    pub provisioner: &'static str,
    /// Whether the admin asks what will become of the volumes.
    pub asks: bool,
    /// Other programs change the pools' stores, which only an agent's periodic look can notice.
    pub shares_pools: bool,
    /// Of the pool's class.
    pub encrypts: bool,
    /// Those of the set's `volumeClaimTemplates`.
    pub templates: &'static [&'static str],
    /// The class says `rebind: same-name`.
    pub rebinds: bool,
}

impl Scenario {
    pub fn random(rng: &mut Rng, theme: Theme) -> Self {
        let (classes, has_set): (&[_], _) = match (theme, rng.u8(..40)) {
            (Theme::Pools, _) => (&[POOL_CLASS], false),
            (Theme::AgentRaces | Theme::Policies, _) | (Theme::Mixed, 0..14) => {
                (&[AGENT_CLASS], false)
            }
            (Theme::RecyclerRaces, _) | (Theme::Mixed, 14..23) => (&[STATIC_CLASS], false),
            (Theme::Replicas | Theme::Moves | Theme::Swaps, _) | (Theme::Mixed, 37) => {
                (&[AGENT_CLASS], true)
            }
            (Theme::Promises, 0..14) | (Theme::Hardware, 0..26) => (&[AGENT_CLASS], false),
            (Theme::Promises, 14..27) | (Theme::Hardware, _) => (&[STATIC_CLASS], false),
            (Theme::Promises, _) | (_, 23..35) => (&[PROVISIONED_CLASS], false),
            (_, 35..=36) => (&[AGENT_CLASS, STATIC_CLASS, PROVISIONED_CLASS], false),
            (_, 38) => (&[STATIC_CLASS], true),
            _ => (&[PROVISIONED_CLASS], true),
        };
        let has_swaps = theme == Theme::Swaps;
        let templates: &[_] = if has_swaps && rng.bool() { &["data", "log"] } else { &["data"] };
        let (nodes, disks) = match (theme, has_set) {
            (Theme::Swaps, _) => (1, 2 * templates.len() + rng.usize(..2)),
            (Theme::Moves, _) => (3, 1),
            (_, true) => (4, 1),
            _ => (1, 1 + usize::from(rng.u8(..4) == 0)),
        };
        let has_pools = theme == Theme::Pools;
        let nodes = nodes + usize::from(has_pools && rng.u8(..3) == 0);
        let (jobs, erases_new_disks) = (rng.u8(..3) == 0, rng.u8(..6) == 0);
        let kind = if rng.u8(..3) == 0 { DiskKind::Mount } else { DiskKind::Device };
        let has_weak_identities = kind == DiskKind::Device && rng.u8(..4) == 0;
        Self {
            theme,
            classes,
            nodes,
            disks,
            has_set,
            jobs,
            kind,
            has_weak_identities,
            erases_new_disks: erases_new_disks && !has_pools,
            provisioner: if rng.u8(..4) == 0 { STATIC_PROVISIONER } else { CSI_DRIVER },
            asks: theme == Theme::Promises || rng.u8(..4) == 0,
            shares_pools: has_pools && rng.u8(..3) == 0,
            encrypts: has_pools && rng.bool(),
            templates,
            rebinds: has_swaps && rng.bool(),
        }
    }

    pub fn node_names(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.nodes).map(|number| format!("n{number}"))
    }

    pub fn has_agents(&self) -> bool {
        self.classes.contains(&AGENT_CLASS) || self.has_pools()
    }

    pub fn has_moves(&self) -> bool {
        self.theme == Theme::Moves
    }

    pub fn has_swaps(&self) -> bool {
        self.theme == Theme::Swaps
    }

    pub fn has_pools(&self) -> bool {
        self.classes.contains(&POOL_CLASS)
    }
}

impl World {
    pub fn build(&mut self) {
        self.submit(Write::create(
            Definition::KIND,
            json!({ "metadata": { "name": LOCAL_DISKS } }),
        ));
        self.submit(Write::create(
            Namespace::KIND,
            json!({ "metadata": { "name": TENANT_NAMESPACE } }),
        ));
        for class in self.scenario.classes {
            self.create_class(class);
        }
        for node in self.scenario.node_names() {
            self.create_node(&node);
            for number in 0..self.scenario.disks {
                self.add_disks(&node, number);
            }
        }
        if self.scenario.has_set {
            self.create_set();
        }
        if self.scenario.has_pools() {
            self.add_pools();
        }
    }

    /// So small that they are often full. No extent is clean.
    fn add_pools(&mut self) {
        let driver = json!({ "metadata": { "name": DRIVER }, "spec": { "storageCapacity": true } });
        self.submit(Write::create(Driver::KIND, driver));
        for node in self.scenario.node_names() {
            let dirty = |count| vec![vec![format!("an earlier user of {node}'s store")]; count];
            let (free, foreign) = (dirty(self.rng.usize(2..6)), dirty(1));
            let store =
                Store { size: free.len() + 1, least_foreign: 1, free, foreign, ..Store::default() };
            self.machines.lock().stores.insert(node, store);
        }
    }

    fn add_disks(&mut self, node: &str, number: usize) {
        let (kind, weak) = (self.scenario.kind, self.scenario.has_weak_identities);
        let disk = |source, prefix: &str, folder: &str| {
            let identity = Identity { kind, id: format!("{prefix}-{node}-{number}"), weak };
            Disk::new(source, identity, node, format!("{folder}/{number}"))
        };
        if self.scenario.classes.contains(&AGENT_CLASS) {
            let mut disk = disk(Source::Agent, "disk", AGENT_FOLDER);
            if number > 0 && !self.scenario.has_swaps() && self.rng.bool() {
                self.leave_old_data(&mut disk, "a stranger");
            }
            self.machines.lock().add(disk);
        }
        if self.scenario.classes.contains(&STATIC_CLASS) {
            let disk = disk(Source::Static, "static", "/static");
            let id = disk.identity.id.clone();
            self.machines.lock().add(disk);
            self.create_static_volume(&id);
        }
    }

    /// On a disk that Holystone has yet to see.
    pub fn leave_old_data(&mut self, disk: &mut Disk, whose: &str) {
        let writer = format!("{whose} on {}", disk.identity.id);
        if disk.source == Source::Agent && self.scenario.erases_new_disks {
            self.oracle.given_up.insert(writer.clone());
        }
        disk.data.insert((0, writer));
    }

    pub fn create_class(&mut self, name: &str) -> bool {
        let rng = &mut self.rng;
        let (policy, opt_in) = match name {
            STATIC_CLASS => (
                pick(rng, &["Retain", "Delete"]),
                pick(rng, &[Some("Recycle"), Some("Recycle"), Some("Delete")]),
            ),
            _ => (
                pick(rng, &["Delete", "Delete", "Retain"]),
                pick(rng, &[None, None, Some("Recycle"), Some("Delete")]),
            ),
        };
        let undo_period = pick(rng, &[None, Some("20s"), Some("60s")]);
        let (policy, undo_period) = match self.scenario.theme {
            Theme::AgentRaces | Theme::RecyclerRaces | Theme::Replicas => ("Delete", None),
            Theme::Policies => ("Retain", None),
            Theme::Promises | Theme::Hardware | Theme::Moves => ("Delete", undo_period),
            Theme::Mixed | Theme::Pools | Theme::Swaps => (policy, undo_period),
        };
        let is_provisioned = name == PROVISIONED_CLASS;
        let annotations = json!({
            names::RECLAIM: opt_in,
            names::UNDO_PERIOD: undo_period,
            names::REBIND: self.scenario.rebinds.then_some("same-name"),
            REPLACE_LOST_AFTER: pick(rng, &[None, Some("10s"), Some("10s")]),
        });
        let waits = self.scenario.has_set && !is_provisioned;
        let mut class = json!({
            "metadata": { "name": name, "annotations": annotations },
            "provisioner": if is_provisioned { self.scenario.provisioner } else { names::NO_PROVISIONER },
            "reclaimPolicy": policy,
            "volumeBindingMode": if waits { "WaitForFirstConsumer" } else { "Immediate" },
            "allowVolumeExpansion": true,
        });
        if name == POOL_CLASS {
            let own = json!({
                "provisioner": DRIVER,
                "parameters": { "pool": POOL_CLASS, "encrypted": self.scenario.encrypts.to_string() },
                "volumeBindingMode": "WaitForFirstConsumer",
            });
            merge(&mut class, own);
        }
        self.submit(Write::create(Class::KIND, class))
    }

    pub fn create_node(&mut self, name: &str) -> bool {
        let node = json!({
            "metadata": { "name": name, "labels": { names::HOSTNAME: name } },
            "status": { "conditions": [{ "type": "Ready", "status": "True" }], "nodeInfo": { "kubeletVersion": "v1" } },
        });
        self.submit(Write::create(Node::KIND, node))
    }

    pub fn create_static_volume(&mut self, id: &str) -> bool {
        let place =
            self.machines.lock().disks.get(id).map(|disk| (disk.node.clone(), disk.path.clone()));
        let (Some((node, path)), Some(class)) = (place, self.server.get::<Class>(STATIC_CLASS))
        else {
            return false;
        };
        let term = json!({ "matchExpressions": [{ "key": names::HOSTNAME, "operator": "In", "values": [node] }] });
        let volume = json!({
            "metadata": { "name": id, "annotations": { DISK_ANNOTATION: id } },
            "spec": {
                "storageClassName": STATIC_CLASS,
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                "capacity": { "storage": "2Gi" },
                "accessModes": ["ReadWriteOnce"],
                "volumeMode": if self.scenario.kind == DiskKind::Device { "Block" } else { "Filesystem" },
                "local": { "path": path },
                "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } },
            },
        });
        self.submit(Write::create(Volume::KIND, volume))
    }

    pub fn create_set(&mut self) -> bool {
        let (rng, labels) = (&mut self.rng, json!({ "app": "db" }));
        let mut retention = || pick(rng, &["Retain", "Delete"]);
        let retention = json!({ "whenDeleted": retention(), "whenScaled": retention() });
        let class = self.scenario.classes.first().copied().unwrap_or_default();
        let template = |name| json!({ "metadata": { "name": name }, "spec": claim_spec(class) });
        let templates: Vec<_> = self.scenario.templates.iter().map(template).collect();
        let is_single = self.scenario.has_moves() || self.scenario.has_swaps();
        let set = json!({
            "metadata": { "namespace": TENANT_NAMESPACE, "name": "db", "annotations": { UNSTICK: "true" } },
            "spec": {
                "replicas": if is_single { 1 } else { 3 },
                "selector": { "matchLabels": labels },
                "podManagementPolicy": pick(rng, &["OrderedReady", "Parallel"]),
                "updateStrategy": { "rollingUpdate": { "partition": 0 } },
                "persistentVolumeClaimRetentionPolicy": retention,
                "template": { "metadata": { "labels": labels }, "spec": containers("v1") },
                "volumeClaimTemplates": templates,
            },
        });
        self.submit(Write::create(StatefulSet::KIND, set))
    }
}

pub fn claim(name: &str, class: &str, volume: Option<&str>) -> Write {
    let mut spec = claim_spec(class);
    spec["volumeName"] = json!(volume);
    Write::create(
        Claim::KIND,
        json!({ "metadata": { "namespace": TENANT_NAMESPACE, "name": name }, "spec": spec }),
    )
}

pub fn pool_claim(name: &str, extents: u64) -> Write {
    let mut spec = claim_spec(POOL_CLASS);
    merge(&mut spec, sized(extents));
    Write::create(
        Claim::KIND,
        json!({ "metadata": { "namespace": TENANT_NAMESPACE, "name": name }, "spec": spec }),
    )
}

/// A little less, so that a header fits and the pool still has to round it up.
pub fn sized(extents: u64) -> Value {
    let bytes = extents * RANGE - VolumeName::HEADER_BYTES - 1024;
    json!({ "resources": { "requests": { "storage": bytes.to_string() } } })
}

pub fn pod(name: &str, claims: &[&str]) -> Write {
    let mut spec = containers("v1");
    let volume = |claim| json!({ "name": claim, "persistentVolumeClaim": { "claimName": claim } });
    spec["volumes"] = claims.iter().map(volume).collect();
    Write::create(
        Pod::KIND,
        json!({ "metadata": { "namespace": TENANT_NAMESPACE, "name": name }, "spec": spec }),
    )
}

pub fn containers(image: &str) -> Value {
    json!({ "containers": [{ "name": "main", "image": image }] })
}

fn claim_spec(class: &str) -> Value {
    json!({ "storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } })
}

pub fn pick<T: Copy + Default>(rng: &mut Rng, choices: &[T]) -> T {
    rng.choice(choices).copied().unwrap_or_default()
}
