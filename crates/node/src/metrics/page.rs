//! Prometheus's text format. Label values are names that the broker has checked, so none needs escaping.

use std::fmt::{Display, Write};

use super::histogram::{BOUNDS, Histogram};

#[derive(Default)]
pub struct Page(pub String);

/// The series of one metric.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl Page {
    /// `name` goes without the prefix. One that ends in `_total` is a counter, and any other a gauge.
    pub fn metric(&mut self, name: &'static str, help: &str) -> Family<'_> {
        let is_counter = name.ends_with("_total");
        self.family(name, if is_counter { "counter" } else { "gauge" }, help)
    }

    pub fn histogram(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "histogram", help)
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        let text = &mut self.0;
        let _ = writeln!(text, "# HELP stratalog_{name} {help}");
        let _ = writeln!(text, "# TYPE stratalog_{name} {kind}");
        Family { text, name }
    }
}

impl Family<'_> {
    pub fn value(&mut self, value: impl Display) {
        self.series(&[], value);
    }

    pub fn series(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.line("", labels, value);
    }

    pub fn buckets(&mut self, label: (&str, &str), histogram: &Histogram) {
        let bounds = BOUNDS.iter().map(|&bound| (bound as f64 / 1e6).to_string());
        let mut total = 0;
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(histogram.counts) {
            total += count;
            self.line("_bucket", &[label, ("le", &bound)], total);
        }
        self.line("_sum", &[label], histogram.sum.as_secs_f64());
        self.line("_count", &[label], total);
    }

    fn line(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let _ = write!(self.text, "stratalog_{}{suffix}", self.name);
        for (at, (name, value)) in labels.iter().enumerate() {
            let before = if at == 0 { '{' } else { ',' };
            let _ = write!(self.text, "{before}{name}=\"{value}\"");
        }
        let close = if labels.is_empty() { "" } else { "}" };
        let _ = writeln!(self.text, "{close} {value}");
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_bucket_holds_its_bound_and_all_below() {
        let (mut page, mut histogram) = (Page::default(), Histogram::default());
        for micros in [250, 251, 61_000_000] {
            histogram.observe(Duration::from_micros(micros));
        }
        (page.histogram("x_seconds", "X.")).buckets(("a", "b"), &histogram);
        for line in [
            "_bucket{a=\"b\",le=\"0.00025\"} 1\n",
            "_bucket{a=\"b\",le=\"60\"} 2\n",
            "_bucket{a=\"b\",le=\"+Inf\"} 3\n",
            "_count{a=\"b\"} 3\n",
        ] {
            assert!(page.0.contains(line), "{line} in {}", page.0);
        }
    }
}
