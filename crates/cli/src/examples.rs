//! The examples that end each command's help, from the section of `examples.txt` that has its name.
//! A command with no section shows the first example of each of its subcommands.

use clap::Command;

const SECTIONS: &str = include_str!("examples.txt");

pub fn add_to(command: Command) -> Command {
    add_below("", command)
}

fn add_below(parents: &str, command: Command) -> Command {
    let path = format!("{parents}{}", command.get_name());
    let first_of = |child: &Command| section(&format!("{path} {}", child.get_name())).next();
    let mut lines = Vec::from_iter(section(&path));
    if lines.is_empty() {
        lines.extend(command.get_subcommands().filter_map(first_of));
    }
    command
        .after_help(format!("Examples:\n  {}", lines.join("\n  ")))
        .mut_subcommands(|child| add_below(&format!("{path} "), child))
}

fn section(path: &str) -> impl Iterator<Item = &'static str> + use<> {
    let found = SECTIONS.split_once(&format!("[{path}]\n"));
    let lines = found.map_or("", |(_, rest)| rest).lines();
    lines.take_while(|line| !line.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_help(command: &Command) {
        let (name, examples) = (command.get_name(), command.get_after_help().unwrap());
        assert!(examples.to_string().contains(name), "{name} has no example");
        for argument in command.get_arguments() {
            assert!(
                argument.get_help().is_some(),
                "{name}: {}",
                argument.get_id()
            );
        }
        command.get_subcommands().for_each(check_help);
    }

    #[test]
    fn every_command_has_an_example_and_every_argument_a_meaning() {
        check_help(&crate::command());
    }

    #[test]
    fn every_example_is_a_valid_command_line() {
        let joined = SECTIONS.replace("\\\n", "");
        for line in joined.lines().filter(|line| !line.starts_with('[')) {
            let commands = line.split(['|', '<', '>', '&', '(', ')']).map(str::trim);
            for words in commands.filter(|words| words.starts_with("stratalog")) {
                let parsed = crate::command().try_get_matches_from(shlex::split(words).unwrap());
                parsed.unwrap_or_else(|error| panic!("{line}: {error}"));
            }
        }
    }
}
