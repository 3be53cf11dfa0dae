//! Checks numbered records, of which record `n` has the key `n % KEYS`.

pub const KEYS: u32 = 50;

/// Asserts that `numbers` are those below `count`, once each and with each key's in order.
#[track_caller]
pub fn assert_once_in_key_order(numbers: impl IntoIterator<Item = u32>, count: u32) {
    let mut expected = Vec::from_iter(0..KEYS);
    let mut seen = 0;
    for number in numbers {
        let next = &mut expected[(number % KEYS) as usize];
        assert_eq!(number, *next);
        *next += KEYS;
        seen += 1;
    }
    assert_eq!(seen, count);
}
