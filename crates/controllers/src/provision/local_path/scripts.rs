//! Runs `setup` for a folder whose path the agent has granted, and `teardown` for one that it has erased.

use std::time::Duration;

use holystone_api::disk::{Contents, LocalDisk};
use holystone_api::kubernetes::Pod;
use holystone_api::local_path::{Folder, Setup, Stage};
use holystone_api::pool::PoolClass;
use holystone_api::{Event, Object, Plan, Write, duration, names};
use jiff::Timestamp;
use serde_json::json;

use super::config::Config;
use super::helper::{Action, Helper};
use super::{Flags, wanted};
use crate::provision::claim::{FAILED, PoolClaim};

/// From one attempt's start to the next one's.
const RETRY_AFTER: Duration = Duration::from_secs(15);

pub struct View<'a> {
    pub flags: &'a Flags,
    /// Holystone's.
    pub namespace: &'a str,
    pub config: Result<&'a Config, &'a str>,
    pub disk: &'a LocalDisk,
    pub folder: &'a Folder,
    /// The one that has asked for the folder, while it has no PV.
    pub claim: Option<(&'a PoolClaim, &'a PoolClass)>,
    pub setup_pod: Option<&'a Pod>,
    pub teardown_pod: Option<&'a Pod>,
    pub is_paused: bool,
}

/// Why no folder may be erased.
pub fn objection(config: &Config, flags: &Flags) -> Option<&'static str> {
    let objection = "the teardown script is not the stock one, and would find its folder erased; if it need not \
        archive or keep the data, set the chart's localPath.eraseBeforeTeardown";
    (!config.has_stock_teardown() && !flags.erase_before_teardown).then_some(objection)
}

pub fn plan(view: &View, now: Timestamp) -> Plan {
    // The script can change long after a folder was taken over.
    if let Ok(config) = view.config {
        let objection = objection(config, view.flags);
        if view.disk.metadata.annotation(names::KEPT_FOR_TEARDOWN) != objection {
            return Plan::write(Write::annotate(view.disk, names::KEPT_FOR_TEARDOWN, objection));
        }
    }
    let (folder, is_clean) = (view.folder, view.disk.status.contents == Contents::Clean);
    let due = match folder.stage {
        Some(Stage::Granted) if folder.request.is_some() && folder.terms.setup == Setup::Script => {
            Some(Action::Setup)
        }
        Some(Stage::Emptied) if is_clean => Some(Action::Teardown),
        _ => None,
    };
    let pods = [(Action::Setup, view.setup_pod), (Action::Teardown, view.teardown_pod)];
    if let Some(stray) = pods.iter().find_map(|(action, pod)| pod.filter(|_| due != Some(*action)))
    {
        return remove(stray);
    }
    let Some(action) = due else { return Plan::default() };
    let (pod, next_stage) = match action {
        Action::Setup => (view.setup_pod, Stage::SetUp),
        Action::Teardown => (view.teardown_pod, Stage::TornDown),
    };
    let done =
        Plan::write(Write::annotate(view.disk, names::FOLDER_STAGE, Some(&next_stage.name())));
    let is_called_off = action == Action::Setup && !folder.is_wanted;
    match pod {
        Some(pod) if pod.status.phase == "Succeeded" => done,
        Some(pod) if is_called_off => remove(pod),
        Some(pod) if pod.has_ended() => {
            let retry_at =
                duration::after(pod.metadata.creation_timestamp.unwrap_or(now), RETRY_AFTER);
            let plan = if now < retry_at { Plan::default().until(retry_at) } else { remove(pod) };
            warn(view, plan, action, &format!("it failed, and is tried again: {}", failure(pod)))
        }
        Some(_) => Plan::default(),
        None if is_called_off => done,
        None if action == Action::Teardown && view.is_paused => Plan::default(),
        None if action == Action::Teardown && view.config.is_ok_and(Config::has_stock_teardown) => {
            done
        }
        None => match start(view, action) {
            Ok(plan) => plan,
            Err(cause) => warn(view, Plan::default(), action, &cause),
        },
    }
}

fn start(view: &View, action: Action) -> Result<Plan, String> {
    let ownership = match (action, view.claim) {
        (Action::Teardown, _) => wanted::no_ownership(),
        (Action::Setup, Some((claim, class))) => wanted::ownership(&claim.metadata, class)?,
        // The request is about to be withdrawn.
        (Action::Setup, None) => return Ok(Plan::default()),
    };
    let helper = Helper {
        action,
        namespace: view.namespace,
        config: view.config?,
        allow_unsafe: view.flags.allow_unsafe_helper_pod,
        disk: view.disk,
        bytes: view.folder.terms.bytes,
        ownership: &ownership,
    };
    // The first changes nothing, but fails if the agent has had second thoughts.
    Ok(Plan {
        writes: vec![Write::patch(view.disk, json!({})), helper.create()?],
        ..Plan::default()
    })
}

fn remove(pod: &Pod) -> Plan {
    let writes = (!pod.metadata.is_terminating()).then(|| Write::delete(pod));
    Plan { writes: Vec::from_iter(writes), ..Plan::default() }
}

fn failure(pod: &Pod) -> String {
    match pod.status.container_statuses.iter().find_map(|it| it.state.terminated.as_ref()) {
        Some(end) if pod.status.message.is_empty() => {
            format!("exit code {}: {}", end.exit_code, end.message.trim())
        }
        _ => format!("pod {}: {}", pod.key(), pod.status.message),
    }
}

fn warn(view: &View, mut plan: Plan, action: Action, cause: &str) -> Plan {
    let reason = if action == Action::Setup { FAILED } else { "VolumeFailedDelete" };
    let message = format!("the {} script: {cause}", action.script());
    plan.events.extend(view.claim.map(|(claim, _)| Event::warning(claim, reason, &message)));
    plan.with_event(Event::warning(view.disk, reason, message))
}
