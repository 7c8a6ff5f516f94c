use std::path::Path;

use holystone_erase::Method;
use serde_json::json;

use super::*;

const CLASSES: &str = "\
fast:
  hostDir: /mnt/fast
  mountDir: /disks/fast
  volumeMode: Block
  blockCleanerCommand: [/scripts/shred.sh, 2]
  selector:
  - matchExpressions:
    - {key: rack, operator: In, values: [7, yes]}
";

fn clean(files: &[(&str, &str)]) -> Config {
    let (config, warnings) = Config::from_texts(files).unwrap();
    assert_eq!(warnings, Vec::<String>::new());
    config
}

fn error(name: &str, text: &str) -> String {
    Config::from_texts(&[(name, text)]).unwrap_err().to_string()
}

#[test]
fn every_key_is_read() {
    let config = clean(&[
        ("storageClassMap", CLASSES),
        ("nodeLabelsForPV", "- zone\n- rack"),
        ("labelsForPV", "tier: 2\nssd: yes\nempty:"),
        ("useNodeNameOnly", "on"),
        ("setPVOwnerRef", "y"),
        ("useAlphaAPI", "true"),
        ("useJobForCleaning", "yes"),
        (
            "jobTolerations",
            "- {key: storage, operator: Exists, effect: NoExecute, tolerationSeconds: 60}",
        ),
        ("minResyncPeriod", "1m30s"),
        ("removeNodeNotReadyTaint", "yes"),
        ("provisionerNotReadyNodeTaintKey", "example.com/not-ready"),
        ("jobBackoffLimit", "0"),
        ("maxConcurrentErasures", "2"),
        ("eraseBandwidth", "100Mi"),
        ("recordMaxAge", "24h"),
        ("recordMaxCount", "5"),
    ]);
    let fast = &config.classes["fast"];
    assert_eq!(
        (&*fast.host_dir, &*fast.mount_dir, fast.block),
        (Path::new("/mnt/fast"), Path::new("/disks/fast"), true)
    );
    assert_eq!(fast.cleaner.as_ref().unwrap().method, Method::Shred { passes: 2 });
    assert_eq!(fast.selector[0].match_expressions[0].values, ["7", "true"]);
    let expected = Config {
        classes: config.classes.clone(),
        node_labels_for_pv: vec!["zone".into(), "rack".into()],
        labels_for_pv: [("tier", "2"), ("ssd", "true"), ("empty", "")]
            .into_iter()
            .map(|(k, v)| (k.into(), v.into()))
            .collect(),
        use_node_name_only: true,
        set_pv_owner_ref: true,
        use_alpha_api: true,
        use_job_for_cleaning: true,
        job_tolerations: vec![
            json!({ "key": "storage", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60 }),
        ],
        job_backoff_limit: 0,
        min_resync_period: Duration::from_secs(90),
        remove_taint: true,
        taint_key: "example.com/not-ready".into(),
        max_concurrent_erasures: 2,
        erase_bandwidth: 100 << 20,
        retention: Retention { max_age: Duration::from_secs(86_400), max_count: 5 },
    };
    assert_eq!(config, expected);
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let expected = clean(&[("storageClassMap", CLASSES), ("useJobForCleaning", "true")]);
    let messy = CLASSES
        .replace("hostDir: /mnt/fast", "HOSTDIR: /mnt//old/../fast/")
        .replace("Block", "block");
    let messy = format!("\u{feff}---\n# disks\n{messy}\n---\n").replace('\n', "\r\n");
    for yes in ["\"yes\"\r\n", "'True'", "\u{feff}YES  # why not"] {
        assert_eq!(
            clean(&[("StorageClassMap", &messy), ("usejobforcleaning", yes), ("labelsForPV", "")]),
            expected
        );
    }
    let utf16: Vec<u8> = messy.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = Files(vec![("storageClassMap".into(), utf16)]);
    assert_eq!(Config::parse(&files).unwrap().0.classes, expected.classes);
}

#[test]
fn classes_can_share_fields_through_anchors() {
    let config = clean(&[(
        "storageClassMap",
        "a: &a {hostDir: /a, mountDir: /a, fsType: xfs}\nb: {<<: *a, hostDir: /b}",
    )]);
    let b = &config.classes["b"];
    assert_eq!((&*b.host_dir, b.fs_type.as_deref()), (Path::new("/b"), Some("xfs")));
}

#[test]
fn errors_name_file_line_and_key() {
    let class = |fields: &str| {
        error("storageClassMap", &format!("fast:\n  hostDir: /a\n  mountDir: /a\n  {fields}\n"))
    };
    let at = |rest: &str| format!("/config/storageClassMap, line 4: storageClassMap.fast.{rest}");
    assert_eq!(
        class("volumeMode: Raw"),
        at("volumeMode: expected one of Filesystem, Block, found \"Raw\"")
    );
    assert_eq!(
        class("blockCleanerCommand: []"),
        at("blockCleanerCommand: the cleaner command is empty")
    );
    assert_eq!(
        class("blockCleanerCommand: wipe"),
        at("blockCleanerCommand: expected a list, found \"wipe\"")
    );
    assert_eq!(class("namePattern: '[a'"), at("namePattern: \"[a\" is not a valid glob"));
    assert_eq!(class("hostdir: /b"), at("hostDir: given twice"));
    assert!(
        class("fsType: a: b").starts_with("/config/storageClassMap, line 4: storageClassMap: ")
    );
    assert!(
        error("storageClassMap", "fast:\n  hostDir: /a")
            .ends_with("storageClassMap.fast: mountDir is required")
    );
    assert!(
        error("storageClassMap", "fast: {hostDir: a}").ends_with("\"a\" is not an absolute path")
    );
    assert!(
        error("minResyncPeriod", "300")
            .starts_with("/config/minResyncPeriod, line 1: minResyncPeriod: \"300\" is not")
    );
    assert!(
        error("useJobForCleaning", "maybe").ends_with("expected true or false, found \"maybe\"")
    );
    assert!(error("labelsForPV", "tier: local.").contains("labelsForPV.tier: found \"local.\""));
    assert!(error("labelsForPV", "tier:\u{a0}a\nrack: b").contains("line 1 has a no-break space"));
}

#[test]
fn an_unknown_key_is_a_warning_with_the_nearest_known_one() {
    let files = [
        ("storageClassMap", "fast: {hostDir: /a, mountDir: /a, volumMode: Block}"),
        ("useJobsForCleaning", "["),
    ];
    let (config, warnings) = Config::from_texts(&files).unwrap();
    assert!(!config.classes["fast"].block && !config.use_job_for_cleaning);
    let advice = "unknown key, ignored; the nearest known one is";
    let expected = [
        format!(
            "/config/storageClassMap, line 1: storageClassMap.fast.volumMode: {advice} volumeMode"
        ),
        format!("/config/useJobsForCleaning: {advice} useJobForCleaning"),
    ];
    assert_eq!(warnings, expected);
}

#[test]
fn a_config_map_is_read_through_its_data_link_and_a_huge_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let version = folder.path().join("..2026");
    std::fs::create_dir_all(version.join("subfolder")).unwrap();
    std::fs::write(version.join("useNodeNameOnly"), "yes").unwrap();
    std::os::unix::fs::symlink("..2026", folder.path().join("..data")).unwrap();
    assert_eq!(
        Files::read(folder.path()).unwrap().0,
        [(folder.path().join("useNodeNameOnly"), b"yes".to_vec())]
    );
    std::fs::write(version.join("labelsForPV"), vec![b' '; (1 << 20) + 1]).unwrap();
    assert!(
        Files::read(folder.path())
            .unwrap_err()
            .to_string()
            .ends_with("labelsForPV: it is larger than 1 MiB")
    );
}
