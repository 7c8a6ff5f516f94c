//! What is known to have been done to a volume's data, and the one reader of an eraser's report.

use holystone_api::kubernetes::{Pod, StateDetail};
use holystone_api::recycling::Erasure;
use holystone_erase::{ErrorKind, Outcome};
use serde::Deserialize;
use serde_json::Value;

use crate::{Account, Stated};

/// The exit code of a `holystone erase` that did not get past its command line.
const BAD_OPTIONS: i32 = 2;

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    /// The eraser reported a finished erasure.
    Erased { erasure: Erasure, notes: String, stated: Stated },
    /// `kind` is `None` where there is no report.
    Failed { kind: Option<ErrorKind>, message: String, destroyed: bool, stated: Stated },
    /// It was stopped because it was no longer wanted.
    Cancelled(String),
    /// The disk was given up with its data on it.
    NotErased(String),
}

impl Evidence {
    /// A failure that no eraser has reported.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::Failed {
            kind: None,
            message: message.into(),
            destroyed: true,
            stated: Stated::default(),
        }
    }

    /// For a pod that has ended. Success takes both the pod's phase and the eraser's own report.
    pub fn of_pod(pod: &Pod, container: &str) -> Self {
        let ended = termination(pod, container);
        let succeeded = pod.status.phase == "Succeeded";
        match (ended.and_then(|ended| read_report(&ended.message)), ended) {
            (Some(erased @ Account { outcome: Outcome::Erased(_), .. }), _) if succeeded => {
                erased.into()
            }
            (Some(failed @ Account { outcome: Outcome::Failed(_), .. }), _) => failed.into(),
            _ if succeeded => Self::failed("it reported no erasure; does its image run Holystone?"),
            (_, Some(ended)) if ended.exit_code == BAD_OPTIONS => Self::Failed {
                kind: None,
                message: format!(
                    "its image rejected the options, and must have this version of Holystone: {}",
                    ended.message.trim()
                ),
                destroyed: false,
                stated: Stated::default(),
            },
            (_, Some(StateDetail { exit_code, reason, message, .. }))
                if pod.status.message.is_empty() =>
            {
                Self::failed(format!("exit code {exit_code} ({reason}): {}", message.trim()))
            }
            _ => Self::failed(format!("{}: {}", pod.status.reason, pod.status.message)),
        }
    }

    pub fn stated(&self) -> Option<&Stated> {
        match self {
            Self::Erased { stated, .. } | Self::Failed { stated, .. } => Some(stated),
            Self::Cancelled(_) | Self::NotErased(_) => None,
        }
    }

    /// The cause of a failure, or the notes on an erasure.
    pub fn message(&self) -> &str {
        let (Self::Erased { notes: message, .. }
        | Self::Failed { message, .. }
        | Self::Cancelled(message)
        | Self::NotErased(message)) = self;
        message
    }
}

impl From<Account> for Evidence {
    fn from(Account { outcome, stated }: Account) -> Self {
        match outcome {
            Outcome::Erased(report) => {
                let notes = [
                    report.fallback.as_deref().unwrap_or_default(),
                    if report.resumed { "resumed from a checkpoint" } else { "" },
                    report.output.trim(),
                ];
                let notes: Vec<_> = notes.into_iter().filter(|note| !note.is_empty()).collect();
                Self::Erased {
                    notes: notes.join("; "),
                    erasure: Erasure {
                        identity: report.identity.id,
                        method: stated.method.clone().unwrap_or(report.action.to_string()),
                        check: report.check.to_string(),
                        data_may_remain: report.data_may_remain,
                        bytes: report.bytes,
                        files: report.files,
                    },
                    stated,
                }
            }
            Outcome::Failed(failure) => Self::Failed {
                kind: Some(failure.kind),
                destroyed: failure.destroyed,
                stated,
                message: match failure.output.trim() {
                    "" => failure.message,
                    output => format!("{}: {output}", failure.message),
                },
            },
        }
    }
}

/// How the container of that name ended. A webhook may have added others to the pod.
pub fn termination<'a>(pod: &'a Pod, container: &str) -> Option<&'a StateDetail> {
    let status = pod.status.container_statuses.iter().find(|status| status.name == container)?;
    status.state.terminated.as_deref()
}

fn read_report(message: &str) -> Option<Account> {
    let mut report: Value = serde_json::from_str(message).ok()?;
    // Released controllers accept a report that does not say this.
    if let Some(Value::Object(identity)) = report.get_mut("identity") {
        identity.entry("strong").or_insert(false.into());
    }
    // A later release may state a level that this one does not know.
    let stated = Stated::deserialize(&report).unwrap_or_default();
    Some(Account { outcome: serde_json::from_value(report).ok()?, stated })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ERASED: &str = r#"{"outcome":"erased","identity":{"id":"fs:1"},"action":{"shred":2},"fallback":"no discard","check":"full","dataMayRemain":false,"bytes":9,"files":0}"#;

    fn of(phase: &str, container: &str, message: &str) -> Evidence {
        let container =
            json!({ "name": container, "state": { "terminated": { "message": message } } });
        let pod = json!({ "status": { "phase": phase, "containerStatuses": [container] } });
        Evidence::of_pod(&serde_json::from_value(pod).unwrap(), "erase")
    }

    #[test]
    fn what_the_eraser_states_survives_a_report_that_has_to_be_shortened() {
        let level = Some(holystone_api::record::Level::Sanitized);
        let stated = Stated { method: Some("nvme-format".into()), level, ..Stated::default() };
        let mut account = Account { stated, ..read_report(ERASED).unwrap() };
        if let Outcome::Erased(report) = &mut account.outcome {
            report.output = "x".repeat(5000);
        }
        let message = account.to_termination_message();
        let Evidence::Erased { erasure, stated, .. } = of("Succeeded", "erase", &message) else {
            panic!("{message}")
        };
        assert!(
            message.len() < 4096 && erasure.method == "nvme-format" && stated == account.stated
        );
    }

    #[test]
    fn success_takes_the_phase_and_a_whole_report_from_the_erasers_container() {
        let Evidence::Erased { erasure, notes, .. } = of("Succeeded", "erase", ERASED) else {
            panic!("a report was not believed")
        };
        assert_eq!((&*erasure.method, erasure.bytes, &*notes), ("shred:2", 9, "no discard"));
        for (phase, container, message) in [
            ("Failed", "erase", ERASED),
            ("Succeeded", "sidecar", ERASED),
            ("Succeeded", "erase", ""),
            ("Succeeded", "erase", &ERASED[..60]),
            ("Succeeded", "erase", r#"{"outcome":"erased"}"#),
            ("Succeeded", "erase", "[1]"),
        ] {
            let evidence = of(phase, container, message);
            assert!(matches!(evidence, Evidence::Failed { destroyed: true, .. }), "{evidence:?}");
        }
    }
}
