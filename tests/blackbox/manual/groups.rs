//! The recipes for groups, word for word, one after another on one node.

use stratalog_tests::Cluster;

use super::{blocks, split};

#[test]
fn the_page_on_groups() {
    let transcripts = blocks("docs/groups.md", "console");
    assert_eq!(transcripts.len(), 3);
    let cluster = Cluster::start(1);
    for transcript in transcripts {
        let (commands, shown) = split(&transcript);
        let script = cluster.shell(&format!("cd \"$WORK\"; {commands}"));
        let printed = script.env("WORK", cluster.directory()).ok();
        assert_eq!(printed.lines().collect::<Vec<_>>(), shown);
    }
}
