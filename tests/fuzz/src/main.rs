//! Runs the target that `STRATALOG_FUZZ` names under libFuzzer, whose arguments it takes.
//! A corpus directory among them first gets the target's seeds.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use stratalog_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("STRATALOG_FUZZ").expect("STRATALOG_FUZZ names a target");
    let target = TARGETS.iter().find(|target| target.name == name);
    target.expect("the target exists")
});

fn plant_seeds() {
    if let Some(corpus) = std::env::args().find(|argument| Path::new(argument).is_dir()) {
        for (number, seed) in (TARGET.seeds)().iter().enumerate() {
            std::fs::write(format!("{corpus}/seed-{number}"), seed).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
