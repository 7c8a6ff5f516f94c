//! What the `devices` selectors would take on this node, and why not the rest.

use std::path::Path;
use std::sync::Arc;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::Volume;
use holystone_api::{Object, names};
use holystone_erase::{Control, DeviceState, ListedDevice};
use holystone_pool::{Host, Pool};
use holystone_runtime::{Client, Error, Query};

use super::{Forecast, Outcome, View};
use crate::config::{PoolConfig, Pools};
use crate::host::blank::{self, NotBlank};
use crate::host::devices::{Listing, describe};
use crate::host::look;
use crate::host::probe::Prober;
use crate::selection::{self, Choice, Obstacle, Taker, Verdict, links};

/// Also gives the errors in listing the devices.
pub(super) async fn list(
    client: &Client,
    view: &View,
    pools: &Pools,
) -> Result<(Vec<Forecast>, Vec<String>), Error> {
    let (config, takers) = (&view.config, &Taker::all(&view.config, pools));
    let (Some(node), Some(scan), [_, ..]) = (&view.only_node, &view.scan, &takers[..]) else {
        return Ok(Default::default());
    };
    let all_disks: Vec<LocalDisk> = match client.list(&Query::default()).await {
        // Holystone is not installed yet.
        Err(error) if error.code() == Some(404) => Vec::new(),
        disks => disks?,
    };
    let own_disks = all_disks.iter().filter(|disk| disk.spec.node == *node);
    let disks = &Vec::from_iter(own_disks.cloned().map(Arc::new));
    let label = names::label_value(node);
    let own_volumes =
        view.volumes.iter().filter(|it| it.metadata.label(names::NODE) == Some(&label));
    let volumes = &Vec::from_iter(own_volumes.cloned().map(Arc::new));
    let is_wanted = |device: &_| takers.iter().any(|taker| taker.selector.matches(device));
    let listing = &Listing::of(&Prober::default(), is_wanted).await;

    let host = Host::new(Path::new("/proc"), None);
    let place = |(name, pool): (&String, &PoolConfig)| {
        Some((name.clone(), Pool::new(&host, &pool.location).list(None).ok()?.place))
    };
    let pools = &pools.iter().filter_map(place).collect();

    let forecast = |device: &ListedDevice, outcome, detail: String| Forecast {
        node: node.clone(),
        path: device.path.clone(),
        volume: None,
        outcome,
        detail: format!("{detail} ({})", describe(device)),
    };
    let mut forecasts = Vec::new();
    for Choice { taker, device, verdict } in selection::choices(&selection::View {
        config,
        takers,
        listing,
        scan,
        disks,
        volumes,
        pools,
    }) {
        let link = match verdict {
            Verdict::Taken if taker.class().is_none() => {
                forecasts.push(forecast(device, Outcome::Adopted, format!("in {taker} already")));
                continue;
            }
            // Its entry has a row.
            Verdict::Taken => continue,
            Verdict::Unlinked(link) => Ok((Outcome::Adopted, format!(", as {}", link.host_path))),
            Verdict::Candidate(state) => check(view, node, taker, device, state, &all_disks)
                .map_err(Obstacle::from)
                .and_then(|()| {
                    taker.class().map(|class| links::new(config, class, device, state)).transpose()
                })
                .map(|link| {
                    (
                        Outcome::Offered,
                        link.map(|it| format!(", as {}", it.host_path)).unwrap_or_default(),
                    )
                }),
            Verdict::PassedOver(obstacle) => Err(obstacle),
        };
        forecasts.push(match link {
            Ok((outcome, link)) => forecast(device, outcome, format!("taken by {taker}{link}")),
            Err(why) => {
                forecast(device, Outcome::Ignored, format!("passed over for {taker}: {why}"))
            }
        });
    }
    let unmatched = listing.others.iter().filter(|device| device.is_local_drive);
    forecasts.extend(
        unmatched.map(|it| forecast(it, Outcome::Ignored, "no selector matches it".into())),
    );
    Ok((forecasts, listing.errors.clone()))
}

fn check(
    view: &View,
    node: &str,
    taker: Taker,
    device: &ListedDevice,
    state: &DeviceState,
    disks: &[LocalDisk],
) -> Result<(), NotBlank> {
    let is_here = |volume: &&Volume| {
        let both = volume.required_nodes().zip(view.nodes.get(node));
        both.is_none_or(|(nodes, node)| nodes.admits(node) != Some(false))
    };
    for volume in view.volumes.iter().filter(is_here) {
        let Some(path) = volume.path() else { continue };
        if look::Destination::of(Path::new(path))
            .is_on(Path::new(&device.path))
            .map_err(|error| NotBlank::Unknown(error.to_string()))?
        {
            return Err(NotBlank::InUse(format!("PV {} leads to it", volume.name())));
        }
    }
    let class = view.classes.iter().find(|class| Some(class.name()) == taker.class());
    match selection::on_another_node(node, class, state, disks) {
        Some(rival) => Err(NotBlank::InUse(rival)),
        None => blank::check(device, state, &Control::default()),
    }
}
