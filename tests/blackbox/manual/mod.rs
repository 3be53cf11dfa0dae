//! The transcripts in the README and in docs/ print what they show.

mod groups;
mod readme;
mod routing;

use stratalog_tests::repository;

/// The code blocks in `language` on a page of the repository.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let page = std::fs::read_to_string(repository().join(page)).unwrap();
    let blocks = page.split("```").skip(1).step_by(2);
    let blocks = blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    blocks.map(String::from).collect()
}

/// A transcript's commands as a script, and the lines that they are shown to print.
fn split(transcript: &str) -> (String, Vec<&str>) {
    let (commands, shown): (Vec<_>, Vec<_>) =
        transcript.lines().partition(|line| line.starts_with("$ "));
    let commands = commands.iter().map(|line| format!("{}\n", &line[2..]));
    (commands.collect(), shown)
}
