//! The node's block devices, for selectors to choose from.

use std::fmt;

use holystone_api::quantity;
use holystone_erase::{DeviceState, ListedDevice};

use super::probe::Prober;

#[derive(Debug, Default)]
pub struct Listing {
    /// Those that were asked for, each with its state or why that is unknown.
    pub wanted: Vec<(ListedDevice, Result<DeviceState, String>)>,
    /// These were not opened.
    pub others: Vec<ListedDevice>,
    pub errors: Vec<String>,
}

impl Listing {
    pub async fn of(prober: &Prober, is_wanted: impl Fn(&ListedDevice) -> bool) -> Self {
        let mut listing = Self::default();
        let devices = match flat(prober.run("/sys/block", holystone_erase::list_devices).await) {
            Ok(devices) => devices,
            Err(error) => return Self { errors: vec![error], ..listing },
        };
        for device in devices {
            match device {
                Ok(device) if is_wanted(&device) => {
                    let own = device.clone();
                    let state = flat(prober.run(&device.path, move || own.state()).await);
                    listing.wanted.push((device, state));
                }
                Ok(device) => listing.others.push(device),
                Err(error) => listing.errors.push(error.to_string()),
            }
        }
        listing
    }
}

fn flat<T>(result: Result<holystone_erase::Result<T>, impl ToString>) -> Result<T, String> {
    result.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

/// What a selector can ask of it, such as `model "X1", 500Gi, not rotational`.
pub fn describe(device: &ListedDevice) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        for (name, value) in [("vendor", &device.vendor), ("model", &device.model)] {
            value.iter().try_for_each(|value| write!(f, "{name} {value:?}, "))?;
        }
        let unit: u64 = if device.size < 10 << 30 { 1 << 20 } else { 1 << 30 };
        f.write_str(&quantity::format(device.size / unit * unit))?;
        match device.rotational {
            Some(true) => f.write_str(", rotational"),
            Some(false) => f.write_str(", not rotational"),
            None => Ok(()),
        }
    })
}
