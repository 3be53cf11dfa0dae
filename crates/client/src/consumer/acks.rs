//! Settlements that wait to be sent, gathered into as few requests and receipts as possible.
//! Requests go one at a time: an acknowledgement by position must not overtake an earlier retry. Only
//! one with outputs can follow another at once, since it names what the broker must take first.

use std::collections::VecDeque;
use std::time::Duration;

use prost::Message;
use stratalog_api::v1::{AckRequest, ErrorReason, Failure, Receipt, Reply, Write};
use stratalog_api::{Error, limits};

use super::{Lease, outputs};

/// With the longest texts, this many entries still fit a request.
const ENTRIES_PER_REQUEST: usize = 10_000;

#[derive(Default)]
pub struct Acks {
    /// The consumer is gone, so the session ends when nothing is left to send.
    pub is_closed: bool,
    /// The consumer has asked to leave, so the end of its stream is no reason to rejoin.
    pub is_leaving: bool,
    unsent: VecDeque<AckRequest>,
    /// The bytes that the last of them produces.
    output_bytes: usize,
    /// How many requests were ever started, and how many of them are answered.
    queued: u64,
    answered: u64,
    /// The next answer is to a request that was put in between, and is not counted.
    has_aside: bool,
    lost: Option<Error>,
    /// Why nothing more is sent.
    ended: Option<Error>,
}

impl Acks {
    #[inline]
    pub fn queued(&self) -> u64 {
        self.queued
    }

    #[inline]
    pub fn done(&mut self, lease: Lease) {
        if let Some(receipt) = lease.receipt() {
            join(&mut self.open().done, receipt);
        }
    }

    pub fn done_with(&mut self, lease: Lease, writes: Vec<Write>) {
        let Some(receipt) = lease.receipt() else {
            return;
        };
        let bytes = outputs::bytes_of(&writes);
        let has_room = |open| outputs::has_room(open, writes.len(), self.output_bytes + bytes);
        if !self.unsent.back().is_some_and(has_room) {
            self.start_request();
        }
        self.output_bytes += bytes;
        let last = self.unsent.len() - 1;
        outputs::add(&mut self.unsent[last], receipt, writes);
    }

    pub fn done_with_reply(&mut self, lease: Lease, reply: Reply) {
        let bytes = reply.encoded_len();
        if self.output_bytes.saturating_add(bytes) > outputs::MOST_BYTES {
            self.start_request();
        }
        if let Some(receipt) = lease.receipt() {
            let open = self.open();
            join(&mut open.done, receipt);
            open.replies.push(reply);
            self.output_bytes += bytes;
        }
    }

    pub fn release(&mut self, lease: Lease) {
        if let Some(receipt) = lease.receipt() {
            join(&mut self.open().release, receipt);
        }
    }

    pub fn retry(&mut self, lease: Lease, error: &str, delay: Option<Duration>) {
        self.open().retry.extend(failure(lease, error, delay));
    }

    pub fn reject(&mut self, lease: Lease, error: &str) {
        self.open().reject.extend(failure(lease, error, None));
    }

    pub fn extend(&mut self, lease: Lease, duration: Duration) {
        let open = self.open();
        if !open.extend.is_empty() && open.extend_ms != milliseconds(duration) {
            self.start_request();
        }
        let open = self.open();
        open.extend_ms = milliseconds(duration);
        open.extend.extend(lease.receipt());
    }

    pub fn leave(&mut self) {
        self.is_leaving = true;
        self.open().leave = true;
    }

    #[inline]
    fn open(&mut self) -> &mut AckRequest {
        let has_room = |open: &AckRequest| {
            let receipts = open.done.len() + open.release.len() + open.extend.len();
            open.produce.is_empty()
                && receipts + open.retry.len() + open.reject.len() < ENTRIES_PER_REQUEST
        };
        if !self.unsent.back().is_some_and(has_room) {
            self.start_request();
        }
        let last = self.unsent.len() - 1;
        &mut self.unsent[last]
    }

    fn start_request(&mut self) {
        if self.ended.is_some() {
            self.unsent.clear();
        }
        self.unsent.push_back(AckRequest::default());
        self.queued += 1;
        self.output_bytes = 0;
    }

    pub fn take_request(&mut self) -> Option<AckRequest> {
        self.unsent.pop_front()
    }

    /// The next request, if it is full and can be sent while `last` is unanswered.
    pub fn take_follower(&mut self, last: &AckRequest) -> Option<AckRequest> {
        let may_follow = self.unsent.len() > 1 && outputs::has_records(last);
        let mut next =
            (self.unsent).pop_front_if(|next| may_follow && outputs::has_records(next))?;
        next.after_tag = last.done.last().map(|receipt| receipt.tag);
        Some(next)
    }

    /// Takes back a follower whose answer is of no use, to send it again as it is.
    pub fn put_back(&mut self, mut request: AckRequest) {
        request.after_tag = None;
        self.unsent.push_front(request);
    }

    /// Takes the answer to `request`, and returns it if the consumer cannot go on.
    pub fn answer(&mut self, request: &AckRequest, answer: Result<(), Error>) -> Result<(), Error> {
        match answer {
            Err(error) if error.reason() != ErrorReason::LeaseLost => return Err(error),
            Err(error) if !request.produce.is_empty() => {
                let rest = outputs::without(request, error.refused());
                // A refused receipt may be stale only in part, and its other records must come again.
                let release = AckRequest {
                    release: error.refused().to_vec(),
                    ..AckRequest::default()
                };
                self.lost = Some(error);
                self.has_aside = rest.is_some();
                for request in rest.into_iter().chain([release]) {
                    self.unsent.push_front(request);
                }
                self.output_bytes = outputs::MOST_BYTES;
                return Ok(());
            }
            Err(error) if !refuses_only_releases(&error, request) => self.lost = Some(error),
            _ => {}
        }
        self.answered += u64::from(!std::mem::take(&mut self.has_aside));
        Ok(())
    }

    pub fn end(&mut self, error: Error) {
        self.ended = Some(error);
    }

    /// The outcome of the first `queued` requests, once there is one.
    pub fn take_outcome(&mut self, queued: u64) -> Option<Result<(), Error>> {
        if self.answered >= queued {
            Some(self.lost.take().map_or(Ok(()), Err))
        } else {
            self.ended.clone().map(Err)
        }
    }
}

#[inline]
fn join(receipts: &mut Vec<Receipt>, next: Receipt) {
    if let Some(last) = receipts.last_mut()
        && end_of(last) == next.tag
        && let Some(count) = last.count.checked_add(next.count)
    {
        last.count = count;
    } else {
        receipts.push(next);
    }
}

#[inline]
fn end_of(receipt: &Receipt) -> u64 {
    receipt.tag + u64::from(receipt.count.max(1))
}

fn failure(lease: Lease, error: &str, delay: Option<Duration>) -> Option<Failure> {
    Some(Failure {
        receipt: Some(lease.receipt()?),
        error: error[..error.floor_char_boundary(limits::FAILURE_TEXT_BYTES)].to_owned(),
        delay_ms: delay.map(milliseconds),
    })
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// A refused release loses nothing: the group has those records back already.
fn refuses_only_releases(error: &Error, request: &AckRequest) -> bool {
    let failures = request.retry.iter().chain(&request.reject);
    let failures = failures.filter_map(|failure| failure.receipt.as_ref());
    let mut others = request.done.iter().chain(&request.extend).chain(failures);
    let may_be_refused = |other: &Receipt| {
        let overlaps =
            |refused: &Receipt| refused.tag < end_of(other) && other.tag < end_of(refused);
        error.is_outcome_unknown() || error.refused().iter().any(overlaps)
    };
    !others.any(may_be_refused)
}
