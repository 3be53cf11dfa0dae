//! A target whose seeds a new format refuses would fuzz nothing but the refusal.

#[test]
fn every_seed_gets_past_the_checksums_and_garbage_does_not() {
    for target in stratalog_fuzz::TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{}", target.name);
        for (number, seed) in seeds.iter().enumerate() {
            assert!((target.run)(seed), "seed {number} of {}", target.name);
        }
        assert!(!(target.run)(b"\x01*garbage#"), "{}", target.name);
    }
}
