//! A group's filter: which of its topics' records it takes.

use stratalog_api::v1::{self, ErrorReason};
use stratalog_api::{Error, RecordView, limits};

use super::headers::{HeaderRules, check_headers};
use super::patterns::{Patterns, Walk, check_pattern};

pub fn check_filter(filter: &v1::Filter) -> Result<(), Error> {
    let (count, limit) = (filter.routing_keys.len(), limits::FILTER_PATTERNS);
    if count > limit {
        let message = format!("the filter has {count} patterns; the limit is {limit}");
        return Err(Error::new(ErrorReason::LimitExceeded, message));
    }
    for pattern in &filter.routing_keys {
        check_pattern(pattern)?;
    }
    check_headers(&filter.headers, filter.header_match)
}

/// A filter that is ready to judge records.
#[derive(Default)]
pub struct Filter {
    patterns: Option<Patterns>,
    headers: Option<HeaderRules>,
    walk: Walk,
    pairs: Vec<u32>,
}

impl Filter {
    pub fn new(filter: &v1::Filter) -> Filter {
        let mut new = Filter::default();
        for pattern in &filter.routing_keys {
            new.patterns.get_or_insert_default().insert(pattern, 0);
        }
        if !filter.headers.is_empty() {
            let rules = new.headers.insert(HeaderRules::default());
            rules.insert(&filter.headers, filter.header_match(), 0);
        }
        new
    }

    #[inline]
    pub fn takes(&mut self, record: RecordView<'_>) -> bool {
        let mut fits_key = self.patterns.is_none();
        if let Some(patterns) = &self.patterns {
            patterns.find(record.routing_key(), &mut self.walk, |_| fits_key = true);
        }
        let mut fits_headers = self.headers.is_none();
        if let Some(rules) = self.headers.as_ref().filter(|_| fits_key) {
            rules.find(record, &mut self.pairs, |_| fits_headers = true);
        }
        fits_key && fits_headers
    }
}
