//! What the broker's answer to a batch means for each of its records.

use stratalog_api::v1::{ErrorReason, Placement, ProduceResponse};
use stratalog_api::{Batch, Error, RecordView};

use super::Destination;
use super::receipt::{Outcome, Stored};

pub fn outcome_of(
    answer: Result<ProduceResponse, Error>,
    batch: &Batch,
    destination: &Destination,
) -> Outcome {
    match (answer, destination) {
        (Ok(response), Destination::Exchange(exchange)) => {
            let delayed = |due_time_ms| Stored::Delayed { due_time_ms };
            let stored = response.due_time_ms.map_or(Stored::Routed, delayed);
            if response.unroutable.is_empty() {
                return Outcome::Answered(Ok(stored));
            }
            let mut unroutable = response.unroutable.into_iter().peekable();
            let each = batch.records().zip(0..).map(|(record, index)| {
                match unroutable.next_if_eq(&index) {
                    Some(_) => Err(unrouted(exchange, record)),
                    None => Ok(stored),
                }
            });
            Outcome::Each(each.collect())
        }
        (Err(error), Destination::Exchange(exchange))
            if error.reason() == ErrorReason::Unroutable
                && batch.count() > 1
                && !error.is_outcome_unknown() =>
        {
            let each = batch
                .records()
                .map(|record| Err(unrouted(exchange, record)));
            Outcome::Each(each.collect())
        }
        (Ok(response), Destination::Topic(_)) => placed(response, batch.count()),
        (Err(error), _) => Outcome::Answered(Err(error.not_retry_safe_if_applied())),
    }
}

fn unrouted(exchange: &str, record: RecordView<'_>) -> Error {
    let message = match record.routing_key() {
        "" => format!("no binding of exchange {exchange} matches the record"),
        key => format!(
            "no binding of exchange {exchange} matches the record with the routing key {key:?}"
        ),
    };
    Error::new(ErrorReason::Unroutable, message)
}

fn placed(response: ProduceResponse, count: u32) -> Outcome {
    let stored = |placement: &Placement, place: u32| {
        let (partition, offset) = (
            placement.partition,
            placement.base_offset + u64::from(place),
        );
        match placement.same_id {
            true => Stored::Duplicate { partition, offset },
            false => Stored::At { partition, offset },
        }
    };
    match (response.placements.as_slice(), response.due_time_ms) {
        (_, Some(due_time_ms)) => Outcome::Answered(Ok(Stored::Delayed { due_time_ms })),
        ([only], None) if only.count == count => Outcome::Answered(Ok(stored(only, 0))),
        (placements, None) => {
            let message = "the broker did not say where the records are";
            let untold = Error::new(ErrorReason::Internal, message).outcome_unknown();
            let mut each = vec![Err(untold); count as usize];
            for placement in placements {
                for (&index, place) in placement.record_indexes.iter().zip(0..) {
                    if let Some(outcome) = each.get_mut(index as usize) {
                        *outcome = Ok(stored(placement, place));
                    }
                }
            }
            Outcome::Each(each)
        }
    }
}
