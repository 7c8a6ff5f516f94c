//! Lets `holystone agent` take the static provisioner's command line as it is.

use std::ffi::OsString;

/// klog's flags, which mean nothing here. In Go a boolean never takes the next word as its value.
const IGNORED_BOOLEANS: [&str; 7] = [
    "add_dir_header",
    "alsologtostderr",
    "legacy_stderr_threshold_behavior",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];
const IGNORED_WITH_VALUE: [&str; 7] = [
    "alsologtostderrthreshold",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "stderrthreshold",
    "vmodule",
];

/// Rewrites the agent's flags from Go's spelling to clap's, and leaves any other command alone.
pub fn translate(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut words = words.into_iter();
    let mut translated: Vec<OsString> = words.by_ref().take(2).collect();
    if translated.get(1).is_none_or(|command| command != "agent") {
        return translated.into_iter().chain(words).collect();
    }
    while let Some(word) = words.next() {
        let Some(flag) = word.to_str().and_then(|word| word.strip_prefix('-')) else {
            translated.push(word);
            continue;
        };
        let flag = flag.strip_prefix('-').unwrap_or(flag);
        match flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value))) {
            (name, None) if IGNORED_WITH_VALUE.contains(&name) => drop(words.next()),
            (name, _) if IGNORED_WITH_VALUE.contains(&name) || IGNORED_BOOLEANS.contains(&name) => {
            }
            ("dry-run", Some("0" | "f" | "F" | "false" | "False" | "FALSE")) => {}
            ("dry-run", Some("1" | "t" | "T" | "true" | "True" | "TRUE")) => {
                translated.push("--dry-run".into())
            }
            ("h", None) => translated.push(word),
            _ => translated.push(format!("--{flag}").into()),
        }
    }
    translated
}

#[cfg(test)]
mod tests {
    fn translated(line: &str) -> String {
        super::translate(line.split(' ').map(Into::into)).join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn go_spellings_are_rewritten_and_klogs_flags_dropped() {
        let line = "holystone agent -logtostderr -discovery-period 1s -v=5 --vmodule a=1 -log_dir=/x -dry-run=true";
        assert_eq!(translated(line), "holystone agent --discovery-period 1s --v=5 --dry-run");
    }

    #[test]
    fn other_commands_keep_their_short_flags() {
        assert_eq!(translated("holystone erase -y -o json"), "holystone erase -y -o json");
    }
}
