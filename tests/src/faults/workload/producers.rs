//! The ways to produce. Each goes on until a write succeeds after healing, and returns its writes
//! in the order that it sent them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use stratalog_client::v1::produce_stream_response::Result as Answer;
use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::v1::{self, ErrorReason};
use stratalog_client::{Batch, Error, NewRecord, Stored, Target};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::value::bytes_of;
use crate::faults::check::{Outcome, Place, Write};
use crate::faults::stage::{Stage, had_effect, stub};

const KEYS: u32 = 4;

/// Makes one producer's records, and keeps what became of them.
pub struct Source {
    pub stage: Stage,
    pub topic: String,
    /// Instead of the topic.
    pub exchange: String,
    pub delay_level: u32,
    /// The Rust client waits for its answers too, or on a loaded machine it would outrun consumers.
    pub holds_back: bool,
    pub writes: Vec<Write>,
    sequence: u64,
}

/// A request, and the place of its first record in [`Source::writes`].
pub struct Sent {
    pub request: v1::ProduceRequest,
    pub first: usize,
    pub count: usize,
}

impl Sent {
    /// Its records as a part of something larger.
    pub fn as_write(&self) -> v1::Write {
        v1::Write {
            topic: self.request.topic.clone(),
            batch: self.request.batch.clone(),
            ..Default::default()
        }
    }
}

impl Source {
    pub fn new(stage: Stage, topic: &str) -> Self {
        Self {
            stage,
            topic: topic.into(),
            exchange: String::new(),
            delay_level: 0,
            holds_back: false,
            writes: Vec::new(),
            sequence: 0,
        }
    }

    /// Pauses, and says whether to send more.
    pub async fn goes_on(&self) -> bool {
        self.stage.pace().await;
        let last = self.writes.last().map(|write| write.outcome);
        !(self.stage.is_healed() && last == Some(Outcome::Succeeded))
    }

    /// A new record. Its key is no other producer's.
    pub fn record(&mut self) -> v1::Record {
        let (name, mut rng) = (&self.stage.name, self.stage.rng());
        let key = (rng.u8(..8) > 0).then(|| format!("{name}/{}", rng.u32(..KEYS)));
        let value = format!("{name}-{}", self.writes.len());
        let record = v1::Record {
            key: key.clone().map(Into::into),
            value: bytes_of(&value).into(),
            ..Default::default()
        };
        self.writes.push(Write {
            ordered_by: key,
            ..Write::new(value)
        });
        record
    }

    /// A new request of a few records, under this producer's id.
    pub fn request(&mut self) -> Sent {
        let (first, count) = (self.writes.len(), self.stage.rng().usize(1..=4));
        let records = Vec::from_iter((0..count).map(|_| self.record()));
        self.sequence += 1;
        let request = v1::ProduceRequest {
            topic: self.topic.clone(),
            exchange: self.exchange.clone(),
            batch: Batch::from_records(&records).into_field(),
            producer_id: self.stage.name.clone(),
            sequence: self.sequence,
            delay_level: self.delay_level,
            ..Default::default()
        };
        Sent {
            request,
            first,
            count,
        }
    }

    pub fn writes_of(&mut self, sent: &Sent) -> &mut [Write] {
        &mut self.writes[sent.first..][..sent.count]
    }

    /// Records the last word on a request.
    pub fn settle(&mut self, sent: &Sent, answer: &Result<v1::ProduceResponse, Error>) {
        let (stage, outcome) = (self.stage.clone(), Outcome::of(answer));
        let writes = self.writes_of(sent);
        let placements = match answer {
            Ok(response) => &response.placements,
            Err(error) => error.stored(),
        };
        writes.iter_mut().for_each(|write| write.outcome = outcome);
        for placement in placements {
            let indexes = match &*placement.record_indexes {
                [] => Vec::from_iter(0..placement.count),
                some => some.to_vec(),
            };
            for (index, offset) in indexes.into_iter().zip(placement.base_offset..) {
                let (write, partition) = (&mut writes[index as usize], placement.partition);
                write.outcome = Outcome::Succeeded;
                write.place = Some(Place { partition, offset });
            }
        }
        for write in writes {
            stage.record(write.outcome, &*write);
        }
    }

    /// One `Produce`, sent up to `tries` times.
    pub async fn send(&mut self, sent: &Sent, tries: u32) -> Result<v1::ProduceResponse, Error> {
        let produce = stub!(RecordServiceClient, produce, sent.request);
        let answer = self.stage.try_often(tries, produce).await;
        self.settle(sent, &answer);
        answer
    }

    /// A plain stub with one call in flight. It retries under the same sequence, or at times gives up.
    pub async fn by_unary_calls(mut self) -> Vec<Write> {
        while self.goes_on().await {
            let sent = self.request();
            let _ = self.send(&sent, self.stage.patience()).await;
        }
        self.writes
    }

    /// A plain stub that keeps a few requests in flight on a `ProduceStream`, and sends the
    /// unanswered ones again on a new stream.
    pub async fn by_stream(mut self) -> Vec<Write> {
        let mut stream = None;
        while self.goes_on().await {
            let count = self.stage.rng().usize(1..=4);
            let mut pending = Vec::from_iter((0..count).map(|_| (self.request(), false)));
            while !pending.is_empty() {
                if let Err(error) = self.exchange(&mut stream, &mut pending).await {
                    self.stage.note(format_args!("the stream broke: {error:?}"));
                    pending.iter_mut().for_each(|(_, doubt)| *doubt = true);
                    stream = None;
                }
                self.stage.pace().await;
            }
        }
        self.writes
    }

    /// Sends the `pending` requests, each with whether an earlier try may have had an effect, and
    /// takes out those that get their last word.
    async fn exchange(
        &mut self,
        stream: &mut Option<Stream>,
        pending: &mut Vec<(Sent, bool)>,
    ) -> Result<(), Error> {
        let stream = match stream {
            Some(stream) => stream,
            None => stream.insert(Stream::open(&self.stage).await?),
        };
        let mut awaited = BTreeMap::new();
        for (sent, _) in pending.iter() {
            awaited.insert(stream.send(sent.request.clone()), sent.first);
        }
        while !awaited.is_empty() {
            let (number, answer) = stream.answer(&self.stage).await?;
            let first = awaited.remove(&number);
            let at = pending.iter().position(|(it, _)| Some(it.first) == first);
            let at = at.expect("each answer is to a request, and comes once");
            let (sent, doubt) = &mut pending[at];
            match answer {
                Err(error) if error.is_retry_safe() => {
                    self.stage.note(format_args!("{error:?}"));
                    *doubt |= had_effect(&error);
                    // Later requests may pass one that has failed.
                    let writes = self.writes_of(sent);
                    writes.iter_mut().for_each(|write| write.ordered_by = None);
                    continue;
                }
                Err(error) if *doubt => self.settle(sent, &Err(error.outcome_unknown())),
                answer => self.settle(sent, &answer),
            }
            pending.remove(at);
        }
        Ok(())
    }

    /// The Rust client, which sends on while earlier records are unanswered.
    pub async fn by_client(mut self) -> Result<Vec<Write>, Error> {
        let producer = match self.exchange.as_str() {
            "" => self.stage.client.producer(&self.topic).await?,
            exchange => self.stage.client.publisher(exchange).await?,
        };
        let target = Target::delay_level(self.delay_level);
        let mut receipts = Vec::new();
        let mut was_last = false;
        while !was_last {
            self.stage.pace().await;
            was_last = self.stage.is_healed();
            for _ in 0..self.stage.rng().usize(1..=4) {
                let record = self.record();
                let mut new = NewRecord::new(&record.value);
                new.key = record.key.as_deref();
                let receipt = producer.send_to(target, new).await?;
                let write = self.writes.pop().expect("it was just made");
                receipts.push(tokio::spawn(settle(
                    self.stage.clone(),
                    write.clone(),
                    receipt,
                )));
                self.writes.push(write);
            }
            if self.holds_back {
                // The receipts tell of failures.
                let _ = tokio::time::timeout(Duration::from_secs(1), producer.flush()).await;
                self.stage.pace().await;
            }
        }
        let settled = join_all(receipts).await.into_iter().flatten();
        let (writes, mut errors): (Vec<_>, Vec<_>) = settled.unzip();
        errors.pop().flatten().map_or(Ok(writes), Err)
    }
}

async fn settle(
    stage: Stage,
    mut write: Write,
    receipt: stratalog_client::Receipt,
) -> (Write, Option<Error>) {
    let answer = receipt.await;
    write.outcome = Outcome::of(&answer);
    if let Ok(Stored::At { partition, offset }) = answer {
        write.place = Some(Place { partition, offset });
    }
    let error = answer.err();
    stage.record(write.outcome, (&write, &error));
    (write, error)
}

struct Stream {
    requests: mpsc::UnboundedSender<v1::ProduceStreamRequest>,
    answers: Streaming<v1::ProduceStreamResponse>,
    sent: u64,
}

impl Stream {
    async fn open(stage: &Stage) -> Result<Self, Error> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let (node, channel) = stage.any_node();
        stage.note(format_args!("opens a stream to node {node}"));
        let mut stub = RecordServiceClient::new(channel);
        let opening = stub.produce_stream(UnboundedReceiverStream::new(outgoing));
        Ok(Self {
            requests,
            answers: stage.in_time(opening).await?.into_inner(),
            sent: 0,
        })
    }

    /// Returns the request's number.
    fn send(&mut self, request: v1::ProduceRequest) -> u64 {
        let request = Some(request);
        // If the stream has ended, the next answer says why.
        let _ = self.requests.send(v1::ProduceStreamRequest { request });
        self.sent += 1;
        self.sent - 1
    }

    async fn answer(
        &mut self,
        stage: &Stage,
    ) -> Result<(u64, Result<v1::ProduceResponse, Error>), Error> {
        let ended = || Error::new(ErrorReason::Unavailable, "it ended");
        let reply = stage
            .in_time(self.answers.message())
            .await?
            .ok_or_else(ended)?;
        let answer = match reply.result.expect("an answer has a result") {
            Answer::Response(response) => Ok(response),
            Answer::Error(error) => Err(error.into()),
        };
        Ok((reply.request_number, answer))
    }
}
