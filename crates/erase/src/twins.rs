//! The identifiers that more than one device of this machine has.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::identifiers::Identifier;
use crate::identity::reported_ids;
use crate::sysfs::BlockDevice;

/// The kernel counts every device that comes, goes or changes here.
const EVENT_COUNT: &str = "/sys/kernel/uevent_seqnum";

const ALL_DEVICES: &str = "/sys/class/block";
/// An array gets its UUID some time after it has appeared.
const LONGEST_REUSE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Twins(HashSet<(String, String)>);

#[derive(Clone)]
struct Reading {
    twins: Arc<Twins>,
    event_count: Option<Vec<u8>>,
    /// The inode numbers of the devices' links, which a new device of an old name does not share.
    devices: Arc<[u64]>,
    at: Instant,
}

impl Twins {
    /// Reads every device, unless they are those of the last call.
    pub fn now() -> io::Result<Arc<Self>> {
        static LAST: Mutex<Option<Reading>> = Mutex::new(None);
        let last = || LAST.lock().unwrap_or_else(PoisonError::into_inner);
        let (event_count, earlier) = (std::fs::read(EVENT_COUNT).ok(), last().clone());
        let earlier = earlier.filter(|earlier| earlier.at.elapsed() < LONGEST_REUSE);
        if let Some(earlier) =
            earlier.as_ref().filter(|it| event_count.is_some() && it.event_count == event_count)
        {
            return Ok(earlier.twins.clone());
        }
        // Most events are about other things, such as a pod's network.
        let links = std::fs::read_dir(ALL_DEVICES)?;
        let devices = links.map(|link| Ok(link?.ino())).collect::<io::Result<Arc<[u64]>>>()?;
        let reading = match earlier.filter(|earlier| earlier.devices == devices) {
            Some(earlier) => Reading { event_count, ..earlier },
            None => {
                let twins = Arc::new(Self::among(&BlockDevice::listed_in(ALL_DEVICES)?)?);
                Reading { twins, event_count, devices, at: Instant::now() }
            }
        };
        Ok(last().insert(reading).twins.clone())
    }

    pub fn among(devices: &[BlockDevice]) -> io::Result<Self> {
        let (mut seen, mut twins) = (HashSet::new(), HashSet::new());
        for device in devices {
            let ids = match reported_ids(device) {
                Err(error) if crate::error::is_lack_of_descriptors(&error) => return Err(error),
                // A device that has failed must not keep the others from being identified.
                result => result.unwrap_or_default(),
            };
            let own: HashSet<_> =
                ids.iter().map(|id| Identifier::of(id)).map(|it| (it.kind, it.value)).collect();
            twins.extend(seen.intersection(&own).cloned());
            seen.extend(own);
        }
        Ok(Self(twins))
    }

    pub fn share(&self, identifier: &Identifier) -> bool {
        self.0.contains(&(identifier.kind.clone(), identifier.value.clone()))
    }
}
