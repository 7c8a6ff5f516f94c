//! The store with the speed of the raw disk: a thick logical volume for each volume.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use holystone_api::pool::VolumeName;
use holystone_erase::examine;
use serde::Deserialize;

use crate::store::{Inventory, Store, spare_name};
use crate::tool::run;
use crate::{Absence, Place};

/// A logical volume without it is somebody else's, whatever its name.
const TAG: &str = "holystone";
const REPORT: &str = "fullreport --reportformat json --units b --nosuffix \
    --configreport vg -o vg_name,vg_uuid,vg_free,vg_extent_size,vg_missing_pv_count \
    --configreport pv -o pv_name --configreport lv -o lv_name,lv_size,lv_tags,origin \
    --configreport seg -o lv_uuid --configreport pvseg -o pv_uuid";

pub struct Lvm {
    pub group: String,
    pub node_proc: PathBuf,
}

#[derive(Deserialize)]
struct Reports<T> {
    report: Vec<T>,
}

/// lvm prints its numbers as text.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    vg: Vec<Group>,
    pv: Vec<PhysicalVolume>,
    lv: Vec<LogicalVolume>,
}

#[derive(Deserialize)]
struct Group {
    vg_name: String,
    vg_uuid: String,
    vg_free: String,
    vg_extent_size: String,
    vg_missing_pv_count: String,
}

#[derive(Deserialize)]
struct PhysicalVolume {
    pv_name: String,
}

#[derive(Deserialize)]
struct LogicalVolume {
    lv_name: String,
    lv_size: String,
    lv_tags: String,
    /// Of a snapshot.
    #[serde(default)]
    origin: String,
}

impl Lvm {
    /// The node's own lvm, so that its locks, its devices file and its udev apply.
    fn lvm(&self, words: &str) -> Command {
        let mut command = Command::new("nsenter");
        for (flag, namespace) in [("mount", "mnt"), ("ipc", "ipc")] {
            command.arg(format!("--{flag}={}/1/ns/{namespace}", self.node_proc.display()));
        }
        command.args(["--", "lvm"]).args(words.split_whitespace());
        command.env("LVM_SUPPRESS_FD_WARNINGS", "1");
        command
    }

    fn named(&self, volume: impl std::fmt::Display) -> String {
        format!("{}/{volume}", self.group)
    }

    /// `None` if there is no such group.
    fn report(&self) -> io::Result<Option<(Inventory, Vec<String>)>> {
        read_report(&run(&mut self.lvm(REPORT))?, &self.group)
    }

    fn inventory(&self) -> io::Result<Inventory> {
        let absent = || io::Error::other(format!("there is no volume group {}", self.group));
        Ok(self.report()?.ok_or_else(absent)?.0)
    }

    fn delete(&self, volume: &str) -> io::Result<()> {
        run(self.lvm("lvremove --yes").arg(self.named(volume))).map(drop)
    }
}

/// Also gives the group's devices.
pub fn read_report(json: &str, name: &str) -> io::Result<Option<(Inventory, Vec<String>)>> {
    let number = |text: &str| {
        text.parse::<u64>()
            .map_err(|_| io::Error::other(format!("lvm printed {text:?} for a number")))
    };
    let mut reports = serde_json::from_str::<Reports<Report>>(json)?.report;
    reports.retain(|report| report.vg.iter().any(|group| group.vg_name == name));
    let (report, group) = match &reports[..] {
        [] => return Ok(None),
        [report] if let [group] = &report.vg[..] => (report, group),
        _ => {
            return Err(io::Error::other(
                "the node has several volume groups of that name; a tenant may have made one in a Block volume, \
                 which lvm's filter or devices file must keep out",
            ));
        }
    };
    let mut inventory = Inventory {
        free: number(&group.vg_free)?,
        unit: number(&group.vg_extent_size)?,
        place: Place { id: group.vg_uuid.clone(), ..Place::default() },
        ..Inventory::default()
    };
    if number(&group.vg_missing_pv_count)? > 0 {
        inventory.faults.push("the volume group has lost one of its devices".into());
    }
    for volume in report.lv.iter().filter(|it| it.lv_tags.split(',').any(|tag| tag == TAG)) {
        inventory.add(&volume.lv_name, number(&volume.lv_size)?);
    }
    for snapshot in &report.lv {
        if let Ok(origin) = snapshot.origin.parse() {
            inventory.snapshots.insert(origin, snapshot.lv_name.clone());
        }
    }
    let devices =
        report.pv.iter().map(|it| it.pv_name.clone()).filter(|name| name.starts_with('/'));
    Ok(Some((inventory, devices.collect())))
}

impl Store for Lvm {
    fn list(&self, known: Option<&Place>) -> Result<Inventory, Absence> {
        let Some((mut inventory, devices)) = self.report().map_err(Absence::unreadable)? else {
            return Err(Absence::missing("the node has no such volume group".into(), known));
        };
        for device in devices {
            let Ok(device) = examine(Path::new(&device)).map_err(Absence::unreadable)? else {
                continue;
            };
            let faults = device.health().map_err(Absence::unreadable)?.faults;
            inventory.faults.extend(faults.into_iter().map(|fault| fault.description));
            inventory.place.devices.push(device.identifiers);
        }
        inventory.place.may_replace(known)?;
        Ok(inventory)
    }

    fn size(&self, name: &VolumeName) -> io::Result<Option<u64>> {
        Ok(self.inventory()?.volumes.get(name).copied())
    }

    fn add_spare(&self, name: &VolumeName, bytes: u64) -> io::Result<PathBuf> {
        // Wiping keeps udev from starting an array whose superblock lies in the free space.
        let mut create = self
            .lvm("lvcreate --yes --type linear --zero y --wipesignatures y --activate y --addtag");
        run(create.args([
            TAG,
            "--size",
            &format!("{bytes}b"),
            "--name",
            &spare_name(name),
            &self.group,
        ]))?;
        Ok(Path::new("/dev").join(self.named(spare_name(name))))
    }

    fn spares_are_dirty(&self) -> bool {
        true
    }

    fn promote_spare(&self, name: &VolumeName) -> io::Result<()> {
        run(self.lvm("lvrename").args([&self.group, &spare_name(name), &name.to_string()]))
            .map(drop)
    }

    /// lvextend alone would show the volume's user whatever the free extents hold, so it is given the spare's.
    fn append_spare(&self, name: &VolumeName) -> io::Result<()> {
        let mut list = self.lvm("lvs --noheadings --options seg_size_pe,seg_pe_ranges");
        let segments = run(list.arg(self.named(spare_name(name))))?;
        let (mut extents, mut ranges) = (0_u64, Vec::new());
        for segment in segments.lines() {
            let unexpected = || io::Error::other(format!("lvs printed {segment:?} for a segment"));
            let (count, range) = segment.trim().split_once(' ').ok_or_else(unexpected)?;
            extents += count.parse::<u64>().map_err(|_| unexpected())?;
            ranges.push(range.trim());
        }
        if ranges.is_empty() {
            return Err(io::Error::other("lvs printed no segment of the zeroed space"));
        }
        // A discard could undo the zeros.
        let mut remove = self.lvm("lvremove --yes --config devices/issue_discards=0");
        run(remove.arg(self.named(spare_name(name))))?;
        let mut extend = self.lvm("lvextend --alloc anywhere --extents");
        run(extend.args([format!("+{extents}"), self.named(name)]).args(ranges)).map(drop)
    }

    fn remove_spare(&self, name: &VolumeName) -> io::Result<()> {
        if self.inventory()?.spares.contains_key(name) {
            self.delete(&spare_name(name))
        } else {
            Ok(())
        }
    }

    fn remove(&self, name: &VolumeName) -> io::Result<()> {
        if self.may_destroy(name)? { self.delete(&name.to_string()) } else { Ok(()) }
    }

    /// Erasing a volume fills its snapshots, and lvremove takes them with it.
    fn may_destroy(&self, name: &VolumeName) -> io::Result<bool> {
        let inventory = self.inventory()?;
        if let Some(snapshot) = inventory.snapshots.get(name) {
            let message = format!(
                "it has the snapshot {}, which would be lost with it; copy what you need from that, and remove it",
                self.named(snapshot)
            );
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
        }
        Ok(inventory.volumes.contains_key(name))
    }

    fn path(&self, name: &VolumeName) -> PathBuf {
        Path::new("/dev").join(self.named(name))
    }

    fn device(&self, name: &VolumeName) -> io::Result<Option<PathBuf>> {
        let path = self.path(name);
        Ok(path.try_exists()?.then_some(path))
    }

    fn open(&self, name: &VolumeName, _keep_space: bool) -> io::Result<PathBuf> {
        if self.device(name)?.is_none() {
            if self.size(name)?.is_none() {
                return Err(io::Error::new(
                    io::ErrorKind::NotFound,
                    format!("there is no {}", self.named(name)),
                ));
            }
            run(self.lvm("lvchange --activate y").arg(self.named(name)))?;
        }
        Ok(self.path(name))
    }

    /// It stays active, so that the group's devices show as in use.
    fn close(&self, _name: &VolumeName) -> io::Result<()> {
        Ok(())
    }

    /// Without `--yes`, lvm refuses a device that has got a signature since it was checked.
    fn add_device(&self, device: &Path) -> io::Result<()> {
        let command = if self.report()?.is_some() { "vgextend" } else { "vgcreate" };
        run(self.lvm(command).arg(&self.group).arg(device)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn group(name: &str, volumes: &[(&str, &str)]) -> Value {
        let volume = |(name, tags): &(&str, &str)| json!({ "lv_name": name, "lv_size": "8", "lv_tags": tags });
        json!({
            "vg": [{ "vg_name": name, "vg_uuid": "u", "vg_free": "16", "vg_extent_size": "4", "vg_missing_pv_count": "0" }],
            "pv": [{ "pv_name": "/dev/sdb" }, { "pv_name": "[unknown]" }],
            "lv": volumes.iter().map(volume).collect::<Vec<_>>(),
        })
    }

    fn read(groups: &[Value]) -> io::Result<Option<(Inventory, Vec<String>)>> {
        read_report(&json!({ "report": groups }).to_string(), "data")
    }

    #[test]
    fn only_a_tagged_volume_with_a_volumes_name_is_the_pools() {
        let volumes = [
            ("pvc-1.xfs", "a,holystone"),
            ("pvc-2.xfs.new", TAG),
            ("pvc-3.xfs", ""),
            ("home", TAG),
        ];
        let (inventory, devices) =
            read(&[group("other", &[("pvc-4.xfs", TAG)]), group("data", &volumes)])
                .unwrap()
                .unwrap();
        let names = |list: &std::collections::BTreeMap<VolumeName, u64>| {
            Vec::from_iter(list.keys().map(VolumeName::to_string))
        };
        assert_eq!(
            (names(&inventory.volumes), names(&inventory.spares)),
            (vec!["pvc-1.xfs".into()], vec!["pvc-2.xfs".into()])
        );
        assert_eq!((inventory.free, devices), (16, vec!["/dev/sdb".to_owned()]));
    }

    #[test]
    fn two_groups_of_one_name_are_unknown_and_not_absent() {
        assert!(read(&[group("data", &[]), group("data", &[])]).is_err());
        assert!(read(&[group("other", &[]), json!({ "pv": [] })]).unwrap().is_none());
    }
}
