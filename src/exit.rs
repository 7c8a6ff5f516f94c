//! How a command ends: its exit code and, after a failure, one line with the cause and the remedy.

use std::process::ExitCode;

use holystone_admin::errors::{NoCrds, is_forbidden, lacks_crds};
use holystone_admin::why::Verdict;
use holystone_runtime::Error;

/// Scripts rely on these numbers. 2 is clap's, for a wrong command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    NeedsPerson = 3,
    Waiting = 4,
    NoCluster = 5,
    NoPermission = 6,
    NoCrds = 7,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Fine => Self::Success,
            Verdict::Kept | Verdict::Waiting => Self::Waiting,
            Verdict::Unknown => Self::Failure,
            Verdict::NeedsPerson => Self::NeedsPerson,
        }
    }
}

pub fn explain(error: &anyhow::Error) -> (Exit, String) {
    let request = error.chain().find_map(|cause| cause.downcast_ref::<Error>());
    if error.is::<NoCrds>() || request.is_some_and(lacks_crds) {
        return (Exit::NoCrds, NoCrds.to_string());
    }
    let cause = format!("{error:#}");
    let (exit, remedy) = match request {
        Some(Error::Config(_)) => {
            // Further lines quote the kubeconfig, credentials and all.
            let cause = cause.lines().next().unwrap_or_default();
            let remedy = "name a working cluster with --kubeconfig or --context";
            return (Exit::NoCluster, format!("{cause}; {remedy}"));
        }
        Some(
            Error::Connection { .. } | Error::Timeout { .. } | Error::Api { code: 502..=504, .. },
        ) => (
            Exit::NoCluster,
            "check that the cluster is up and is the one you mean: kubectl cluster-info",
        ),
        Some(Error::Api { code: 401, .. }) => {
            (Exit::NoPermission, "log in again, or choose other credentials with --context")
        }
        Some(request) if is_forbidden(request) => (
            Exit::NoPermission,
            "ask a cluster admin for that permission, or choose another user with --context",
        ),
        _ => return (Exit::Failure, cause),
    };
    (exit, format!("{cause}; {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(action: &str, code: u16, message: &str) -> (Exit, String) {
        let (action, message) = (action.to_owned(), message.to_owned());
        let error = Error::Api { action, code, reason: String::new(), message };
        explain(&anyhow::Error::from(error).context("restoring"))
    }

    #[test]
    fn only_a_refused_user_is_a_missing_permission() {
        let (exit, line) = answer("list pods", 403, r#"User "eve" cannot list resource "pods""#);
        assert_eq!(exit, Exit::NoPermission);
        assert!(
            line.starts_with("restoring: cannot list pods") && line.contains("admin"),
            "{line}"
        );
        assert_eq!(answer("list pods", 401, "Unauthorized").0, Exit::NoPermission);
        assert_eq!(answer("create Pod a/b", 403, "exceeded quota").0, Exit::Failure);
    }

    #[test]
    fn a_missing_object_is_not_a_missing_definition() {
        assert_eq!(answer("list localdisks", 404, "not found").0, Exit::NoCrds);
        assert_eq!(answer("create ErasureRecord r", 404, "not found").0, Exit::NoCrds);
        assert_eq!(answer("patch LocalDisk d", 404, "not found").0, Exit::Failure);
    }

    #[test]
    fn a_broken_kubeconfig_is_not_quoted() {
        let (exit, line) = explain(&Error::Config("bad YAML\n 3 | token: secret".into()).into());
        assert_eq!(exit, Exit::NoCluster);
        assert!(line.contains("bad YAML") && !line.contains("secret"), "{line}");
    }
}
