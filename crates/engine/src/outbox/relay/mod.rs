//! Moves released parcels into their partitions exactly once, in order, each at its own pace.
//!
//! The caller reads the items that the relay wants, sends the appends that it makes, and reports
//! their answers. An append names the mark that it expects and the mark that it sets, so one that
//! is repeated, late or from a deposed leader stores nothing.
//!
//! A partition keeps one mark for each layout of its topic, and a layout's marks are final once it
//! is sealed. So a record that was accepted under an earlier layout is placed again only if the
//! final mark of the partition that it had there does not cover it. A deleted topic is treated as
//! one with a last layout, whose only partition is `__undeliverable`.

mod lane;
mod lanes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use stratalog_api::{Batch, BatchBuilder};

use self::lane::Feed;
use self::lanes::Lanes;
use crate::catalog::Catalog;
use crate::stored::{LaneProgress, Parcel, RelayProgress};

/// The layout of a deleted topic.
const GONE: u32 = u32::MAX;

/// Divides a batch among a number of partitions. It must be a pure function of those and a seed.
pub type Split = fn(&Batch, u32, u64) -> Vec<(u32, Batch)>;

/// What this node's catalog says of a topic.
pub enum TopicStatus {
    /// Every partition count that it has had, the present one last.
    Layouts(Vec<u32>),
    Deleted,
    NotYetKnown,
}

pub trait Topics {
    fn status(&self, topic_id: u64) -> TopicStatus;
}

impl Topics for Catalog {
    fn status(&self, topic_id: u64) -> TopicStatus {
        match self.topic_by_id(topic_id) {
            Some(topic) => {
                let past = topic.past_layouts.iter().map(|past| past.layout);
                TopicStatus::Layouts(past.chain([topic.layout]).collect())
            }
            None if self.is_deleted(topic_id) => TopicStatus::Deleted,
            None => TopicStatus::NotYetKnown,
        }
    }
}

/// This node's catalog is older than the log. Nothing was done; try again when it changes.
#[derive(Debug, PartialEq, Eq)]
pub struct CatalogBehind;

/// Which lane an append belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub topic_id: u64,
    pub layout: u32,
    pub partition: u32,
}

impl Ticket {
    /// Whether the topic is deleted, so that the append goes to `__undeliverable`.
    pub fn is_undeliverable(&self) -> bool {
        self.layout == GONE
    }

    /// Which of the target's marks for this source the append moves.
    pub fn lane(&self) -> u64 {
        match self.layout {
            GONE => 1 << 63 | self.topic_id,
            layout => layout.into(),
        }
    }
}

/// With an empty batch, it only asks for the target's mark.
#[derive(Clone, Debug)]
pub struct Append {
    pub ticket: Ticket,
    pub expected_mark: u64,
    pub new_mark: u64,
    pub batch: Batch,
    /// How many tries in a row brought no progress: the caller backs off by it.
    pub setbacks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The target's committed mark, whether it stored the append or not.
    Mark(u64),
    /// The layout is sealed, and this mark is final.
    Sealed(u64),
    /// There was no answer, or a refusal. The append may yet be stored.
    Failed,
}

struct Topic {
    layout: u32,
    earlier_layouts: Vec<u32>,
    /// By layout and partition, for the layouts that were asked.
    final_marks: BTreeMap<u32, Vec<Option<u64>>>,
    /// How many of those have not answered. The topic's lanes are parked meanwhile.
    awaited: u32,
}

impl Topic {
    fn lane_count(&self) -> u32 {
        if self.layout == GONE { 1 } else { self.layout }
    }
}

pub struct Relay {
    source: u64,
    split: Split,
    topics: HashMap<u64, Topic>,
    lanes: Lanes,
    /// Sealed partitions to ask for their final marks, with their setbacks.
    questions: VecDeque<(Ticket, u32)>,
}

impl Relay {
    pub fn resume(
        source: u64,
        progress: &RelayProgress,
        split: Split,
        topics: &impl Topics,
    ) -> Result<Relay, CatalogBehind> {
        let mut relay = Relay {
            source,
            split,
            topics: HashMap::default(),
            lanes: Lanes::new(progress.head),
            questions: VecDeque::new(),
        };
        for lanes in progress.behind.chunk_by(|a, b| a.topic_id == b.topic_id) {
            let (topic_id, layout) = (lanes[0].topic_id, lanes[0].layout);
            relay.require(topic_id, layout, topics)?;
            let topic = &relay.topics[&topic_id];
            if topic.layout == layout {
                let place = |lane: &LaneProgress| ((topic_id, lane.partition), lane.offset);
                relay.lanes.rewind(lanes.iter().map(place));
            } else if let Some(from) = lanes.iter().map(|lane| lane.offset).min() {
                let place = |partition| ((topic_id, partition), from);
                relay.lanes.rewind((0..topic.lane_count()).map(place));
            }
        }
        Ok(relay)
    }

    /// The first offset that was never offered.
    pub fn head(&self) -> u64 {
        self.lanes.head()
    }

    /// The head, unless too much is queued. Offer its item once that is released.
    pub fn wants_next(&self) -> Option<u64> {
        self.lanes.wanted(Feed::Head)
    }

    /// An offset before the head whose item must be offered again.
    pub fn wants_again(&self) -> Option<u64> {
        self.lanes.wanted(Feed::CatchUp)
    }

    /// Takes the parcels that the item at a wanted offset releases. `now_ms` is monotonic.
    pub fn offer(
        &mut self,
        offset: u64,
        parcels: &[Parcel],
        topics: &impl Topics,
        now_ms: u64,
    ) -> Result<(), CatalogBehind> {
        let feed = self.lanes.feed_at(offset);
        for parcel in parcels {
            self.require(parcel.topic_id, parcel.layout, topics)?;
        }
        for parcel in parcels {
            self.ask_earlier_layouts(parcel, offset);
        }
        // A change of layout may have moved the second reading.
        if self.lanes.wanted(feed) != Some(offset) {
            return Ok(());
        }
        for parcel in parcels {
            if self.topics[&parcel.topic_id].awaited == 0
                && self.lanes.feeds(parcel.topic_id, offset)
            {
                for (partition, batch) in self.place(parcel, offset) {
                    let key = (parcel.topic_id, partition);
                    self.lanes.push(key, offset, batch, now_ms);
                }
            }
        }
        self.lanes.pass(offset);
        Ok(())
    }

    /// Stops slow targets from holding up the others. Returns when to call it again.
    pub fn park_slow(&mut self, now_ms: u64) -> Option<u64> {
        self.lanes.park_slow(now_ms)
    }

    /// Something to send. Each must be [`answered`](Self::answered) once.
    pub fn next_append(&mut self) -> Option<Append> {
        if let Some((ticket, setbacks)) = self.questions.pop_front() {
            return Some(Append {
                ticket,
                expected_mark: 0,
                new_mark: 0,
                batch: Batch::default(),
                setbacks,
            });
        }
        let key @ (topic_id, partition) = self.lanes.next_ready()?;
        let ticket = Ticket {
            topic_id,
            layout: self.topics[&topic_id].layout,
            partition,
        };
        Some(self.lanes.change(key, |lane| {
            lane.in_flight = true;
            let (batch, new_mark) = lane.next_batch();
            Append {
                ticket,
                expected_mark: lane.mark,
                new_mark,
                batch,
                setbacks: lane.setbacks,
            }
        }))
    }

    pub fn answered(&mut self, append: &Append, answer: Answer, topics: &impl Topics) {
        let ticket = append.ticket;
        if !matches!(answer, Answer::Mark(_)) {
            self.refresh(ticket.topic_id, topics);
        }
        let topic = &self.topics[&ticket.topic_id];
        if ticket.layout != topic.layout {
            return self.answered_of_earlier_layout(append, answer);
        }
        let key = (ticket.topic_id, ticket.partition);
        let may_go_on = topic.awaited == 0;
        self.lanes.change(key, |lane| {
            lane.in_flight = false;
            lane.setbacks += 1;
        });
        let Answer::Mark(mark) = answer else {
            return self.lanes.park([key]);
        };
        self.lanes.reach(key, mark);
        if self.lanes.get(key).feed == Feed::Parked && may_go_on {
            self.lanes.rewind([(key, self.lanes.resume_at(key))]);
        }
    }

    /// The offset before which all that was released for a topic, or for any, has arrived.
    pub fn delivered_before(&self, topic_id: Option<u64>) -> u64 {
        let resume_at = |key| self.lanes.resume_at(key);
        let earliest = match topic_id {
            Some(topic_id) => self.lanes.unsettled_in(topic_id).map(resume_at).min(),
            None => self.lanes.unsettled().map(resume_at).min(),
        };
        earliest.unwrap_or(self.head())
    }

    /// Where another relay would have to resume. It needs no item before `keep_from`.
    pub fn progress(&self) -> RelayProgress {
        let head = self.head();
        let lanes = self.lanes.unsettled().map(|key| LaneProgress {
            topic_id: key.0,
            layout: self.topics[&key.0].layout,
            partition: key.1,
            offset: self.lanes.resume_at(key),
        });
        let behind: Vec<_> = lanes.filter(|lane| lane.offset < head).collect();
        RelayProgress {
            head,
            keep_from: behind.iter().map(|lane| lane.offset).fold(head, u64::min),
            behind,
        }
    }

    /// Makes sure that the topic has lanes, of `layout` or a later one.
    fn require(&mut self, id: u64, layout: u32, topics: &impl Topics) -> Result<(), CatalogBehind> {
        let is_known = |relay: &Relay| relay.topics.get(&id).is_some_and(|t| t.layout >= layout);
        if !is_known(self) {
            self.refresh(id, topics);
        }
        is_known(self).then_some(()).ok_or(CatalogBehind)
    }

    fn refresh(&mut self, topic_id: u64, topics: &impl Topics) {
        let mut layouts = match topics.status(topic_id) {
            TopicStatus::Layouts(layouts) => layouts,
            TopicStatus::Deleted => vec![GONE],
            TopicStatus::NotYetKnown => Vec::new(),
        };
        let known = self.topics.get(&topic_id).map(|topic| topic.layout);
        let Some(layout) = layouts.pop().filter(|&layout| Some(layout) > known) else {
            return;
        };
        let topic = Topic {
            layout,
            earlier_layouts: layouts,
            final_marks: BTreeMap::new(),
            awaited: 0,
        };
        self.lanes.open(topic_id, topic.lane_count());
        self.questions
            .retain(|(asked, _)| asked.topic_id != topic_id);
        self.topics.insert(topic_id, topic);
    }

    /// Parks a topic until it is known what became of `parcel` under its earlier layouts.
    fn ask_earlier_layouts(&mut self, parcel: &Parcel, offset: u64) {
        let topic_id = parcel.topic_id;
        let topic = self.topics.get_mut(&topic_id).expect("it was required");
        if parcel.layout == topic.layout || !self.lanes.feeds(topic_id, offset) {
            return;
        }
        let awaited = topic.awaited;
        for &layout in &topic.earlier_layouts {
            if layout >= parcel.layout && !topic.final_marks.contains_key(&layout) {
                topic
                    .final_marks
                    .insert(layout, vec![None; layout as usize]);
                topic.awaited += layout;
                let ticket = |partition| Ticket {
                    topic_id,
                    layout,
                    partition,
                };
                self.questions.extend((0..layout).map(|p| (ticket(p), 0)));
            }
        }
        if topic.awaited > awaited {
            self.lanes.park((0..topic.layout).map(|p| (topic_id, p)));
        }
    }

    fn answered_of_earlier_layout(&mut self, append: &Append, answer: Answer) {
        let (ticket, topic_id) = (append.ticket, append.ticket.topic_id);
        let topic = self.topics.get_mut(&topic_id).expect("it was asked");
        let marks = topic.final_marks.get_mut(&ticket.layout);
        let Some(unknown @ None) = marks.map(|marks| &mut marks[ticket.partition as usize]) else {
            return;
        };
        let Answer::Sealed(mark) = answer else {
            return self.questions.push_back((ticket, append.setbacks + 1));
        };
        *unknown = Some(mark);
        topic.awaited -= 1;
        if topic.awaited == 0 {
            let keys = (0..topic.layout).map(|partition| (topic_id, partition));
            let lanes: Vec<_> = keys.map(|key| (key, self.lanes.resume_at(key))).collect();
            self.lanes.rewind(lanes);
        }
    }

    /// The parcel's records that no earlier layout took, by their present partition.
    fn place(&self, parcel: &Parcel, offset: u64) -> Vec<(u32, Batch)> {
        let topic = &self.topics[&parcel.topic_id];
        if topic.layout == GONE {
            return vec![(0, parcel.undeliverable("topic-deleted"))];
        }
        let split = |batch: Batch, layout: u32| match parcel.partition {
            _ if batch.is_empty() => Vec::new(),
            Some(partition) => vec![(partition, batch)],
            None => (self.split)(&batch, layout, self.source.wrapping_add(offset)),
        };
        let mut batch = parcel.records();
        for (&layout, marks) in topic.final_marks.range(parcel.layout..) {
            let mut lacking = BatchBuilder::new();
            for (partition, part) in split(batch, layout) {
                if marks[partition as usize] <= Some(offset) {
                    lacking.push_batch(&part);
                }
            }
            batch = lacking.finish();
        }
        split(batch, topic.layout)
    }
}
