//! Pieces of messages.

use holystone_api::duration;
use holystone_api::fate::{Fate, Keeping, Other};
use holystone_api::kubernetes::Volume;
use holystone_api::names;
use holystone_api::policy::UndoPeriod;
use jiff::Timestamp;

/// What becomes of a volume's data. For a volume that is not released, a hold counts from `now`.
pub fn describe_fate(fate: &Fate, volume: &Volume, now: Timestamp) -> String {
    match fate {
        Fate::Keep(Keeping::Unserved(policy)) => {
            format!("its data stays, as nothing carries out its policy {policy:?}")
        }
        Fate::Keep(_) => "its data is retained".into(),
        Fate::Unclear(wait) => format!("its data is kept until this is fixed: {}", wait.message),
        Fate::Hold { until: None, .. } => "its data is held until holystone reclaim".into(),
        Fate::Hold { until: Some(end), .. } if volume.release().is_some() => {
            format!("its data is held until {end:.0}, and then destroyed")
        }
        Fate::Hold { until: Some(end), .. } => {
            let period = UndoPeriod::For(duration::between(now, *end));
            format!("its data is held for {period}, and then destroyed")
        }
        Fate::LeftToOthers { to, opted_in } => format!(
            "its data is destroyed, with no undo period, by {}{}",
            name_other(*to, volume),
            if *opted_in { ", as Holystone has not guarded its claim" } else { "" }
        ),
        _ if volume.release().is_some() => "its data is due to be destroyed".into(),
        _ => "its data is destroyed, with no undo period".into(),
    }
}

pub fn name_other(other: Other, volume: &Volume) -> &str {
    match other {
        Other::StockRecycler => "the stock recycler",
        Other::Binder => "kube-controller-manager",
        _ => volume.metadata.annotation(names::PROVISIONED_BY).unwrap_or("its provisioner"),
    }
}

/// `word` as a shell takes it, for commands that will be pasted.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@=".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// A command to paste, which runs `program` in place of `holystone`, with kubectl's flags for the cluster.
pub fn addressed(command: &str, program: &str, cluster_flags: &str) -> String {
    match command.strip_prefix("holystone ") {
        // To `restore`, `--as` names the claim.
        Some(arguments) => {
            format!("{program} {arguments}{}", cluster_flags.replace(" --as ", " --as-user "))
        }
        None => format!("{command}{cluster_flags}"),
    }
}

/// Such as `1.5Ti`. Rounded down, so that free space never looks larger than it is.
pub fn size(bytes: u64) -> String {
    let steps = bytes.checked_ilog2().unwrap_or(0) as usize / 10;
    let unit = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][steps];
    let tenths = (u128::from(bytes) * 10) >> (10 * steps);
    match (tenths / 10, tenths % 10) {
        (whole @ 100.., _) | (whole, 0) => format!("{whole}{unit}"),
        (whole, tenth) => format!("{whole}.{tenth}{unit}"),
    }
}

/// `1 disk`, `2 disks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(4).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_down() {
        let sizes = [0, 1023, 1536, (1 << 30) - 1, 5 << 30, u64::MAX].map(size);
        assert_eq!(sizes, ["0", "1023", "1.5Ki", "1023Mi", "5Gi", "15.9Ei"]);
    }
}
