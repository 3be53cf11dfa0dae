//! The manual's transcripts about routing, word for word, each on a node of its own.

use stratalog_tests::Cluster;

use super::{blocks, split};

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
    let blocks = blocks(page, "console");
    assert_eq!(blocks.len(), transcripts);
    for block in blocks {
        let (commands, shown) = split(&block);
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
    follow("docs/routing.md", 5);
}

#[test]
fn the_six_work_modes_of_rabbitmq() {
    follow("docs/from-rabbitmq.md", 6);
}
