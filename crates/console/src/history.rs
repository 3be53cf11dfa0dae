//! The last hour of every topic and group, for charts. It is in memory, and starts with the node.
//!
//! The cluster is surveyed seldom while nobody looks, and as often as pages ask while somebody does.
//! A series keeps only its changes, so a topic where nothing happens costs one point.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};

use crate::{LocalNode, Survey, TopicTotals};

pub const UNWATCHED_INTERVAL: Duration = Duration::from_secs(30);
const WATCHED_INTERVAL: Duration = Duration::from_millis(1500);
const KEPT_MS: u64 = 3_600_000;
/// Samples older than this are thinned out to `COARSE_MS` apart.
const FINE_MS: u64 = 180_000;
const COARSE_MS: u64 = 25_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Measure {
    Appended,
    Size,
    Lag,
}

pub struct History {
    node: Arc<dyn LocalNode>,
    /// When the last survey ended. It is held during one.
    surveyed: tokio::sync::Mutex<Option<Instant>>,
    samples: Mutex<Samples>,
}

#[derive(Default)]
pub struct Samples {
    /// In Unix milliseconds, rising.
    times: Vec<u64>,
    /// By the id of a topic or group: each time that the value changed, and to what.
    series: HashMap<(Measure, u64), Vec<(u64, u64)>>,
    latest: HashMap<u64, TopicTotals>,
}

impl History {
    pub fn new(node: Arc<dyn LocalNode>) -> History {
        History {
            node,
            surveyed: Default::default(),
            samples: Mutex::default(),
        }
    }

    /// Takes a sample, unless the last is recent.
    pub async fn refresh(&self) {
        let mut surveyed = self.surveyed.lock().await;
        if surveyed.is_none_or(|at| at.elapsed() >= WATCHED_INTERVAL) {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let survey = self.node.survey().await;
            self.samples().add(now.as_millis() as u64, survey);
            *surveyed = Some(Instant::now());
        }
    }

    pub fn samples(&self) -> MutexGuard<'_, Samples> {
        self.samples.lock()
    }
}

impl Samples {
    fn add(&mut self, now_ms: u64, survey: Survey) {
        // The clock may have been set back.
        let now_ms = now_ms.max(self.times.last().map_or(0, |last| last + 1));
        self.times.push(now_ms);
        let mut note = |measure, id, value| {
            let changes = self.series.entry((measure, id)).or_default();
            if changes.last().is_none_or(|&(_, last)| last != value) {
                changes.push((now_ms, value));
            }
        };
        for topic in survey.topics.iter().filter(|topic| topic.unavailable == 0) {
            note(Measure::Appended, topic.id, topic.appended);
            note(Measure::Size, topic.id, topic.size_bytes);
        }
        let mut groups = HashSet::new();
        for summary in survey.groups.iter().flatten() {
            let id = summary.group.as_ref().map_or(0, |group| group.id);
            groups.insert(id);
            note(Measure::Lag, id, summary.lag);
        }
        self.latest = (survey.topics.iter().map(|topic| (topic.id, *topic))).collect();
        self.series.retain(|(measure, id), _| match measure {
            Measure::Lag => survey.groups.is_none() || groups.contains(id),
            _ => self.latest.contains_key(id),
        });
        self.thin_out(now_ms);
    }

    fn thin_out(&mut self, now_ms: u64) {
        let mut kept = 0;
        self.times.retain(|&time| {
            let age = now_ms - time;
            let keeps = age <= FINE_MS || (age <= KEPT_MS && time - kept >= COARSE_MS);
            kept = if keeps { time } else { kept };
            keeps
        });
        let first_seen = |time: u64| self.times.partition_point(|&sample| sample < time);
        for changes in self.series.values_mut() {
            // Of the changes between two samples, only the last can be seen.
            changes.dedup_by(|later, earlier| {
                let hides = first_seen(later.0) == first_seen(earlier.0);
                *earlier = if hides { *later } else { *earlier };
                hides
            });
        }
    }

    pub fn times(&self) -> &[u64] {
        &self.times
    }

    pub fn totals(&self, topic: u64) -> Option<TopicTotals> {
        self.latest.get(&topic).copied()
    }

    /// The value at each of the times; none from before it was first seen.
    pub fn values(&self, measure: Measure, id: u64) -> Vec<Option<f64>> {
        let changes = self.series.get(&(measure, id));
        let mut changes = changes.into_iter().flatten().peekable();
        let mut value = None;
        let at = |time: &u64| {
            while let Some(&(_, next)) = changes.next_if(|(changed, _)| changed <= time) {
                value = Some(next as f64);
            }
            value
        };
        self.times.iter().map(at).collect()
    }

    /// A topic's records a second, between each of the times and the one before.
    pub fn rates(&self, topic: u64) -> Vec<Option<f64>> {
        let counts = self.values(Measure::Appended, topic);
        let rate = |at: usize| {
            let before = at.checked_sub(1)?;
            let seconds = (self.times[at] - self.times[before]) as f64 / 1e3;
            let rate = (counts[at]? - counts[before]?).max(0.0) / seconds;
            Some((rate * 100.0).round() / 100.0)
        };
        (0..counts.len()).map(rate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survey(appended: u64, unavailable: u32) -> Survey {
        let topic = TopicTotals {
            id: 7,
            appended,
            unavailable,
            ..TopicTotals::default()
        };
        Survey {
            topics: vec![topic],
            groups: None,
        }
    }

    #[test]
    fn hours_of_watching_stay_small_and_keep_the_rate() {
        let mut samples = Samples::default();
        for second in (1_000_000..1_008_000).step_by(2) {
            samples.add(second * 1000, survey(second * 50, 0));
        }
        assert!((200..250).contains(&samples.times.len()));
        assert!(samples.series[&(Measure::Appended, 7)].len() <= samples.times.len());
        assert_eq!(samples.series[&(Measure::Size, 7)].len(), 1);
        assert!(samples.rates(7)[1..].iter().all(|&rate| rate == Some(50.0)));
    }

    #[test]
    fn a_partial_sum_is_no_sample_and_a_deleted_topic_is_forgotten() {
        let mut samples = Samples::default();
        samples.add(1000, Survey::default());
        samples.add(2000, survey(10, 0));
        samples.add(3000, survey(4, 1));
        assert_eq!(
            samples.values(Measure::Appended, 7),
            [None, Some(10.0), Some(10.0)]
        );
        samples.add(4000, Survey::default());
        assert!(samples.series.is_empty());
    }
}
