//! The 18 delay levels.

use std::time::Duration;

use crate::Error;
use crate::v1::ErrorReason;

const fn minutes(count: u64) -> Duration {
    Duration::from_secs(count * 60)
}

/// The delays of levels 1 to 18: level `n` is at index `n - 1`.
pub const DELAY_LEVELS: [Duration; 18] = [
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(10),
    Duration::from_secs(30),
    minutes(1),
    minutes(2),
    minutes(3),
    minutes(4),
    minutes(5),
    minutes(6),
    minutes(7),
    minutes(8),
    minutes(9),
    minutes(10),
    minutes(20),
    minutes(30),
    minutes(60),
    minutes(120),
];

/// The delay of a level. Level 0 has none, and a level above 18 is an error.
pub fn delay_of_level(level: u32) -> Result<Option<Duration>, Error> {
    let Some(index) = level.checked_sub(1) else {
        return Ok(None);
    };
    match DELAY_LEVELS.get(index as usize) {
        Some(delay) => Ok(Some(*delay)),
        None => Err(Error::new(
            ErrorReason::InvalidArgument,
            format!("there is no delay level {level}: levels go from 1 (1 s) to 18 (2 h)"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_count_from_one() {
        assert_eq!(delay_of_level(0), Ok(None));
        assert_eq!(delay_of_level(1), Ok(Some(Duration::from_secs(1))));
        assert_eq!(delay_of_level(18), Ok(Some(Duration::from_secs(7200))));
        assert!(delay_of_level(19).is_err());
    }
}
