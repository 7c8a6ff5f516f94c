//! Which objects a command line names, in kubectl's spellings.

use anyhow::{Context, Result, ensure};
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Node, Pod, Volume};
use holystone_api::moves::VolumeMove;
use holystone_api::{Kind, Object};
use holystone_controllers::statefulset::StatefulSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Volume,
    Claim,
    Pod,
    Set,
    Disk,
    Node,
    Move,
}

impl Sort {
    fn parse(word: &str) -> Result<Self> {
        let lower = word.to_lowercase();
        // `kubectl get -o name` adds the API group.
        let stem = lower.split('.').next().unwrap_or_default();
        let sorts = [
            ("pv", Self::Volume),
            ("pvc", Self::Claim),
            ("po", Self::Pod),
            ("sts", Self::Set),
            ("disk", Self::Disk),
            ("no", Self::Node),
            ("move", Self::Move),
        ];
        let is_meant = |(short, sort): &(&str, Self)| {
            let spellings = [short, &*sort.kind().name.to_lowercase()].map(String::from);
            spellings.iter().any(|known| stem == known || stem.strip_suffix('s') == Some(known))
        };
        let found = sorts.into_iter().find(is_meant).map(|(_, sort)| sort);
        found.with_context(|| format!("{word:?} is not a kind that can be explained; name pv/NAME, pvc/NAME, pod/NAME, sts/NAME, disk/NAME, node/NAME or move/NAME"))
    }

    pub fn kind(self) -> &'static Kind {
        match self {
            Self::Volume => Volume::KIND,
            Self::Claim => Claim::KIND,
            Self::Pod => Pod::KIND,
            Self::Set => StatefulSet::KIND,
            Self::Disk => LocalDisk::KIND,
            Self::Node => Node::KIND,
            Self::Move => VolumeMove::KIND,
        }
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Volume | Self::Disk | Self::Node | Self::Move)
    }
}

/// One object, or with no name all of its sort.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub sort: Sort,
    pub name: Option<String>,
}

impl Target {
    pub fn names(&self, name: &str) -> bool {
        self.name.as_ref().is_none_or(|wanted| wanted == name)
    }
}

/// Reads `KIND/NAME…`, `KIND NAME…` or `KIND`.
pub fn parse(words: &[String]) -> Result<Vec<Target>> {
    let named = |sort, name: &str| {
        ensure!(
            !name.is_empty() && !name.contains('/'),
            "{name:?} is not a name; write KIND/NAME, and give a namespace with -n"
        );
        Ok(Target { sort, name: Some(name.to_owned()) })
    };
    match words {
        [kind] if !kind.contains('/') => Ok(vec![Target { sort: Sort::parse(kind)?, name: None }]),
        [kind, names @ ..] if !kind.contains('/') => {
            let sort = Sort::parse(kind)?;
            names.iter().map(|name| named(sort, name)).collect()
        }
        _ => words
            .iter()
            .map(|word| {
                let (kind, name) = word.split_once('/').unwrap_or((word, ""));
                named(Sort::parse(kind)?, name)
            })
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Vec<(Sort, String)>> {
        let targets = parse(&line.split(' ').map(String::from).collect::<Vec<_>>())?;
        Ok(targets.into_iter().map(|it| (it.sort, it.name.unwrap_or("*".into()))).collect())
    }

    #[test]
    fn kubectls_spellings_are_understood() {
        let both = [(Sort::Set, "db".into()), (Sort::Disk, "d.1".into())];
        assert_eq!(read("statefulset.apps/db localdisk.holystone.dev/d.1").unwrap(), both);
        assert_eq!(read("sts/db Disks/d.1").unwrap(), both);
        assert_eq!(read("po a b").unwrap(), [(Sort::Pod, "a".into()), (Sort::Pod, "b".into())]);
        assert_eq!(read("persistentvolumeclaims").unwrap(), [(Sort::Claim, "*".into())]);
    }

    #[test]
    fn anything_else_is_refused() {
        for line in ["db-0", "svc/a", "pod/", "pvc/ns/name", "pod pvc/a", "pod/a b", "/a"] {
            assert!(read(line).is_err(), "{line}");
        }
    }
}
