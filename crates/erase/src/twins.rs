//! The identifiers that more than one device of this machine has.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use crate::identifiers::Identifier;
use crate::identity::reported_ids;
use crate::sysfs::BlockDevice;

/// The kernel counts every device that comes, goes or changes here.
const EVENT_COUNT: &str = "/sys/kernel/uevent_seqnum";

#[derive(Debug, Default)]
pub struct Twins(HashSet<(String, String)>);

impl Twins {
    /// Reads every device, unless none has changed since the last call.
    pub fn now() -> io::Result<Arc<Self>> {
        static LAST: Mutex<Option<(Vec<u8>, Arc<Twins>)>> = Mutex::new(None);
        let last = || LAST.lock().unwrap_or_else(PoisonError::into_inner);
        let count = std::fs::read(EVENT_COUNT).ok();
        if let Some((_, twins)) = last().as_ref().filter(|(then, _)| Some(then) == count.as_ref()) {
            return Ok(twins.clone());
        }
        let twins = Arc::new(Self::among(&BlockDevice::listed_in("/sys/class/block")?)?);
        *last() = count.map(|count| (count, twins.clone()));
        Ok(twins)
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
