//! The parsers on damaged copies of good input, and at their limits. `PROPTEST_RNG_SEED` chooses other cases.

mod limits;
mod properties;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

/// One of the fuzz target's seeds, in which a few stretches are replaced by nothing, by noise or by a part of another.
fn damaged(target: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
    let folder = format!("{}/fuzz/seeds/{target}", env!("CARGO_MANIFEST_DIR"));
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut seeds: Vec<_> = files.flat_map(|file| std::fs::read(file.path())).collect();
    seeds.sort();
    let part =
        (select(seeds.clone()), any::<Index>(), 1..12usize).prop_map(|(seed, start, length)| {
            seed[start.index(seed.len())..].iter().copied().take(length).collect()
        });
    let noise = select(&b"0999.-+eE \n\t:,=[]{}&*'\"\\\0\xff"[..]);
    let edits = vec((any::<Index>(), 0..4usize, prop_oneof![vec(noise, 0..3), part]), 0..4);
    (select(seeds), edits).prop_map(|(mut bytes, edits)| {
        for (place, length, replacement) in edits {
            let start = place.index(bytes.len() + 1);
            bytes.splice(start..(start + length).min(bytes.len()), replacement);
        }
        bytes
    })
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn configuration(bytes in damaged("configuration")) {
        properties::configuration(&bytes);
    }

    #[test]
    fn quantity(bytes in damaged("quantity")) {
        properties::quantity(&bytes);
    }

    #[test]
    fn duration(bytes in damaged("duration")) {
        properties::duration(&bytes);
    }

    #[test]
    fn mount_table(bytes in damaged("mount_table")) {
        properties::mount_table(&bytes);
    }

    #[test]
    fn bundle(bytes in damaged("bundle")) {
        properties::bundle(&bytes);
    }

    #[test]
    fn local_path(bytes in damaged("local_path")) {
        properties::local_path(&bytes);
    }

    #[test]
    fn identifiers(bytes in damaged("identifiers")) {
        properties::identifiers(&bytes);
    }

    #[test]
    fn lvm_report(bytes in damaged("lvm_report")) {
        properties::lvm_report(&bytes);
    }

    #[test]
    fn words(bytes in damaged("words")) {
        properties::words(&bytes);
    }

    #[test]
    fn annotations(bytes in damaged("annotations")) {
        properties::annotations(&bytes);
    }
}
