//! Being a kubectl plugin, and taking flags and names as kubectl's users write them.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};

/// kubectl finds a plugin, and the program that completes its arguments, by these file names.
const PLUGIN: &str = "kubectl-holystone";
const COMPLETER: &str = "kubectl_complete-holystone";
const FLAGS_WITH_VALUE: [&str; 8] = [
    "-n",
    "--namespace",
    "--context",
    "--kubeconfig",
    "--request-timeout",
    "--as",
    "--as-user",
    "--as-group",
];

fn is_called(name: &str) -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|program| Path::new(&program).file_stem() == Some(name.as_ref()))
}

pub fn is_completer() -> bool {
    is_called(COMPLETER)
}

/// What was typed to run this program.
pub fn own_name() -> &'static str {
    if is_called(PLUGIN) { "kubectl holystone" } else { "holystone" }
}

/// A name without the `kind/` that kubectl prints before it.
pub fn bare_name<'a>(text: &'a str, kinds: &[&str]) -> Result<&'a str> {
    let name = match text.split_once('/') {
        Some((kind, name)) if kinds.contains(&kind) => name,
        _ => text,
    };
    ensure!(!name.is_empty() && !name.contains('/'), "{text:?} is not a name");
    Ok(name)
}

/// Turns `holystone -n db why …` into `holystone why -n db …`.
pub fn command_first(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut words: Vec<_> = words.into_iter().collect();
    let mut position = 1;
    while let Some(word) = words.get(position).and_then(|word| word.to_str()) {
        let joined = word.split_once('=').is_some_and(|(flag, _)| FLAGS_WITH_VALUE.contains(&flag));
        position += match word {
            _ if FLAGS_WITH_VALUE.contains(&word) => 2,
            _ if joined || matches!(word, "-A" | "--all-namespaces") => 1,
            _ if word.starts_with('-') => break,
            _ => {
                // Behind `restore`, `--as` would name the claim.
                for flag in &mut words[1..position] {
                    match flag.to_str().and_then(|flag| flag.strip_prefix("--as")) {
                        Some(rest) if rest.is_empty() || rest.starts_with('=') => {
                            *flag = format!("--as-user{rest}").into();
                        }
                        _ => {}
                    }
                }
                words[1..=position].rotate_right(1);
                break;
            }
        };
    }
    words
}

#[cfg(test)]
mod tests {
    fn moved(line: &str) -> String {
        let words = super::command_first(line.split(' ').map(Into::into));
        words.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn leading_flags_go_behind_the_command() {
        assert_eq!(moved("h -n why --context=a why pod/x"), "h why -n why --context=a pod/x");
        assert_eq!(moved("h --as eve restore a --as b"), "h restore --as-user eve a --as b");
        for unchanged in ["h", "h --help status", "h status -n db", "h --context"] {
            assert_eq!(moved(unchanged), unchanged);
        }
    }
}
