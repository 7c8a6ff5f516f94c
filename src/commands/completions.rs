//! `holystone completions`, and the answers to kubectl's own completion.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, output};

/// Ends an answer to kubectl: it is not to offer file names as well.
const NO_FILES: &str = ":4";

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> Result<()> {
    // The generator panics if a write fails, so it is kept away from the pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "holystone", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(())
}

/// kubectl passes the words after `kubectl holystone`, the last of them unfinished.
pub fn answer_kubectl() -> Result<()> {
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let mut lines = candidates(&words.collect::<Vec<_>>());
    lines.push(format!("{NO_FILES}\n"));
    output::print(&lines.join("\n"))?;
    Ok(())
}

fn candidates(words: &[String]) -> Vec<String> {
    let (start, before) = words.split_last().map_or(("", words), |(last, rest)| (last, rest));
    let mut root = Cli::command();
    root.build();
    let command =
        before.iter().fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let long = |flag: &clap::Arg| Some(format!("--{}", flag.get_long()?));
    let short = |flag: &clap::Arg| Some(format!("-{}", flag.get_short()?));
    let awaits_value = before.last().and_then(|word| {
        let mut flags = command.get_opts();
        flags.find(|flag| [long(flag), short(flag)].contains(&Some(word.clone())))
    });
    let values = |argument: &clap::Arg| {
        argument.get_possible_values().into_iter().map(|value| value.get_name().to_owned())
    };
    let mut names: Vec<String> = match awaits_value {
        Some(flag) => values(flag).collect(),
        None if start.starts_with('-') => command.get_arguments().filter_map(long).collect(),
        None => {
            let commands = command.get_subcommands().map(|command| command.get_name().to_owned());
            commands.chain(command.get_positionals().flat_map(values)).collect()
        }
    };
    names.retain(|name| name.starts_with(start));
    names
}

#[cfg(test)]
mod tests {
    fn completed(line: &str) -> Vec<String> {
        super::candidates(&line.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn commands_flags_and_values_are_completed() {
        assert_eq!(completed("sta"), ["status"]);
        assert_eq!(completed("disk unc"), ["uncordon"]);
        assert_eq!(completed("status --wa"), ["--watch"]);
        assert_eq!(completed("records -o "), ["wide", "json", "yaml", "csv"]);
    }
}
