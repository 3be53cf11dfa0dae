//! A group's filter: as flags, as words and as JSON.

use serde_json::{Value, json};
use stratalog_api::v1;

use crate::commands::exchange::{Match, header_rule};
use crate::parse;

#[derive(clap::Args)]
#[command(next_help_heading = "The group's filter")]
pub struct FilterFlags {
    /// Take only records whose routing key matches this pattern, where * is one word and # is zero or more;
    /// repeat the flag for alternatives
    #[arg(long, value_name = "PATTERN")]
    filter: Vec<String>,

    /// Take only records with this header; repeat the flag for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse::header)]
    filter_header: Vec<v1::Header>,

    /// How many of those headers a record must have [default: all]
    #[arg(
        long,
        value_name = "RULE",
        requires = "filter_header",
        ignore_case = true
    )]
    filter_match: Option<Match>,
}

impl FilterFlags {
    /// `None` if no flag is set.
    pub fn to_filter(&self) -> Option<v1::Filter> {
        let filter = v1::Filter {
            routing_keys: self.filter.clone(),
            headers: self.filter_header.clone(),
            header_match: Match::number(self.filter_match),
        };
        Some(filter).filter(|filter| !filter.selects_all())
    }
}

/// Filters that differ only in their order have the same text. One that takes everything has none.
pub fn filter_text(filter: Option<&v1::Filter>) -> String {
    let filter = filter.cloned().unwrap_or_default();
    let (mut headers, rule) = header_rule(&filter.headers, filter.header_match());
    let mut patterns: Vec<_> = filter
        .routing_keys
        .iter()
        .map(|pattern| format!("{pattern:?}"))
        .collect();
    patterns.sort();
    headers.sort();
    let patterns = (!patterns.is_empty()).then(|| patterns.join(" or "));
    let headers = rule.map(|rule| format!("{rule} of {}", headers.join(", ")));
    Vec::from_iter(patterns.into_iter().chain(headers)).join(", with ")
}

pub fn to_json(filter: Option<&v1::Filter>) -> Value {
    let shown = filter.filter(|filter| !filter.selects_all()).map(|filter| {
        let (headers, rule) = header_rule(&filter.headers, filter.header_match());
        json!({ "patterns": filter.routing_keys, "headers": headers, "match": rule })
    });
    shown.unwrap_or_default()
}
