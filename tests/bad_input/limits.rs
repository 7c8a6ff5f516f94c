//! Files that are small, and would be huge or deep once read.

use std::time::{Duration, Instant};

use holystone_agent::{Config, ConfigError, Files};
use holystone_controllers::reclaim::Template;

/// Far more than any of these takes on a busy machine, and far less than reading one out would.
const QUICK: Duration = Duration::from_secs(10);

fn quickly<T>(parse: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = parse();
    assert!(started.elapsed() < QUICK);
    result
}

fn configure(key: &str, text: &str) -> Result<(Config, Vec<String>), ConfigError> {
    quickly(|| Config::parse(&Files(vec![(key.into(), text.into())])))
}

fn many_aliases() -> String {
    let levels =
        (1..12).map(|level| format!("- &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)));
    format!("- &a0 x\n{}", levels.collect::<String>())
}

fn long_aliases() -> String {
    format!("[&a {}, {}]", "x".repeat(200_000), "*a, ".repeat(20_000))
}

#[test]
fn a_configuration_past_a_limit_is_refused() {
    for (text, problem) in [
        ("- ".repeat(400_000), "nested more than 32 deep"),
        (format!("{}{}", "[".repeat(33), "]".repeat(33)), "nested more than 32 deep"),
        (many_aliases(), "more than 100000 values"),
        (long_aliases(), "more than 4 MiB of text"),
        (format!("? {}\n: a", "k".repeat(2000)), "a key is longer than 1024 bytes"),
    ] {
        let error = configure("labelsForPV", &text).unwrap_err().to_string();
        assert!(error.starts_with("labelsForPV, line ") && error.contains(problem), "{error}");
    }
}

#[test]
fn a_configuration_far_above_real_use_is_read() {
    let class = |n| format!("class-{n}: {{hostDir: /mnt/{n}, mountDir: /mnt/{n}, colour: red}}\n");
    let (config, warnings) =
        configure("storageClassMap", &String::from_iter((0..2000).map(class))).unwrap();
    assert_eq!((config.classes.len(), warnings.len()), (2000, 100));
}

#[test]
fn a_recycler_template_past_a_limit_is_refused() {
    let deep = format!("{}{}", "[".repeat(31), "]".repeat(31));
    for value in ["- ".repeat(1500), deep, many_aliases(), long_aliases()] {
        let text = format!("spec:\n  tolerations:\n    {}", value.replace('\n', "\n    "));
        let error = quickly(|| Template::parse(&text)).map(drop).unwrap_err().to_string();
        assert!(error.contains("budget breached") && error.lines().count() == 1, "{error}");
    }
}
