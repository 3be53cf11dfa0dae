//! The manual's transcripts about routing, word for word, each on a node of its own.

use stratalog_tests::repository;

use super::*;

/// What varies from run to run: times, and the order of lines from different partitions or processes.
fn steady(text: &str) -> Vec<String> {
    let is_time = |word: &str| word.len() > 20 && word.as_bytes()[10] == b'T';
    let steady = |line: &str| {
        Vec::from_iter(line.split_whitespace().filter(|word| !is_time(word))).join(" ")
    };
    let mut lines = Vec::from_iter(text.lines().map(steady).filter(|line| !line.is_empty()));
    lines.sort();
    lines
}

fn follow(page: &str, transcripts: usize) {
    let page = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
    let blocks = page.split("```").skip(1).step_by(2);
    let blocks = Vec::from_iter(blocks.filter_map(|block| block.strip_prefix("console\n")));
    assert_eq!(blocks.len(), transcripts);
    for block in blocks {
        let (commands, shown): (Vec<_>, Vec<_>) =
            block.lines().partition(|line| line.starts_with("$ "));
        let commands = String::from_iter(commands.iter().map(|line| format!("{}\n", &line[2..])));
        let cluster = Cluster::start(1);
        // Some of the commands show a refusal.
        let printed = cluster
            .shell(&format!("set +e; {{ {commands} wait; }} 2>&1"))
            .ok();
        assert_eq!(steady(&printed), steady(&shown.join("\n")), "{commands}");
    }
}

#[test]
fn the_page_on_routing() {
    follow("routing.md", 5);
}

#[test]
fn the_six_work_modes_of_rabbitmq() {
    follow("from-rabbitmq.md", 6);
}
