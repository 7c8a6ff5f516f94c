//! Where a pool was last seen, so that a disk that failed to be mounted is not taken for an empty pool.

use holystone_erase::{Identifiers, find_device};
use serde::{Deserialize, Serialize};

/// Stored on the `LocalPool`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Place {
    /// The folder's identity, or the volume group's UUID.
    pub(crate) id: String,
    /// Where the node has mounted the filesystem that the folder is in.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) mount_point: String,
    pub(crate) devices: Vec<Identifiers>,
}

/// Why a pool's store cannot be listed.
#[derive(Clone, Debug, PartialEq)]
pub enum Absence {
    /// It is known not to be there. If one of its devices is still `attached_as` something, its data is not lost.
    Missing {
        cause: String,
        attached_as: Option<String>,
    },
    Unreadable(String),
}

impl Absence {
    pub fn cause(&self) -> &str {
        let (Self::Missing { cause, .. } | Self::Unreadable(cause)) = self;
        cause
    }

    pub(crate) fn unreadable(error: impl ToString) -> Self {
        Self::Unreadable(error.to_string())
    }

    pub(crate) fn missing(cause: String, known: Option<&Place>) -> Self {
        match known.map_or(Ok(None), |known| known.attached_besides(&[])) {
            Ok(attached_as) => Self::Missing { cause, attached_as },
            Err(unreadable) => unreadable,
        }
    }
}

impl Place {
    /// Whether both are the same folder or volume group.
    pub fn is(&self, other: &Self) -> bool {
        self.id == other.id
    }

    pub fn is_on(&self, device: &Identifiers) -> bool {
        self.devices.iter().any(|own| own.is_one_device_with(device))
    }

    /// A store that was made anew is the pool from now on, unless a disk with the old one may still be there.
    pub(crate) fn may_replace(&self, known: Option<&Self>) -> Result<(), Absence> {
        let Some(known) = known.filter(|known| known.id != self.id) else { return Ok(()) };
        let attached_as = known.attached_besides(&self.devices)?;
        let cause = match &attached_as {
            _ if self.mount_point.len() < known.mount_point.len() => {
                format!("nothing is mounted at {:?}", known.mount_point)
            }
            Some(device) => format!("it is no longer on {device}"),
            None => return Ok(()),
        };
        Err(Absence::Missing { cause, attached_as })
    }

    fn attached_besides(&self, others: &[Identifiers]) -> Result<Option<String>, Absence> {
        for device in &self.devices {
            if !others.iter().any(|other| other.is_one_device_with(device))
                && let Some(name) = find_device(device).map_err(Absence::unreadable)?
            {
                return Ok(Some(format!("/dev/{name}")));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_mount_point_is_not_the_pool_but_a_new_filesystem_there_is() {
        let place = |id: &str, at: &str| Place {
            id: id.into(),
            mount_point: at.into(),
            devices: Vec::new(),
        };
        let known = place("fs:1", "/mnt/pool");
        let bare = place("fs:2", "/").may_replace(Some(&known)).unwrap_err();
        assert_eq!(bare.cause(), r#"nothing is mounted at "/mnt/pool""#);
        assert_eq!(place("fs:2", "/mnt/pool").may_replace(Some(&known)), Ok(()));
        assert_eq!(place("fs:2", "/").may_replace(None), Ok(()));
    }
}
