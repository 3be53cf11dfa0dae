//! The one mapping between [`Error`] and a gRPC status.
//!
//! A status carries the `v1::Error` in its standard details, and its reason and flags in plain
//! trailers, which any stub can read. Stubs drop a call whose trailers pass 8 KiB, so it is cut to fit.

use std::error::Error as _;
use std::iter::successors;

use prost::Message;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, ConnectError, Status};

use crate::Error;
use crate::v1::{self, ErrorReason};

const REASON_TRAILER: &str = "stratalog-reason";
const RETRY_SAFE_TRAILER: &str = "stratalog-retry-safe";
const OUTCOME_UNKNOWN_TRAILER: &str = "stratalog-outcome-unknown";
const TYPE_URL: &str = "type.googleapis.com/stratalog.v1.Error";

/// The message is sent three times: percent-encoded, and twice within the base64 of the details.
const MESSAGE_BYTES: usize = 700;
const ERROR_BYTES: usize = 3_000;

fn code_of(reason: ErrorReason) -> Code {
    use ErrorReason as Reason;
    match reason {
        Reason::Unspecified => Code::Unknown,
        Reason::InvalidArgument
        | Reason::InvalidName
        | Reason::MalformedBatch
        | Reason::LimitExceeded => Code::InvalidArgument,
        Reason::TopicNotFound | Reason::PartitionNotFound => Code::NotFound,
        Reason::TopicExists | Reason::SequenceReused => Code::AlreadyExists,
        Reason::OffsetOutOfRange => Code::OutOfRange,
        Reason::NotLeader | Reason::Unavailable => Code::Unavailable,
        Reason::OutOfOrder | Reason::StaleLayout => Code::Aborted,
        Reason::SequenceForgotten | Reason::FailedPrecondition => Code::FailedPrecondition,
        Reason::DiskFull => Code::ResourceExhausted,
        Reason::GroupNotFound => Code::NotFound,
        Reason::GroupExists => Code::AlreadyExists,
        Reason::LeaseLost | Reason::ConsumerReplaced => Code::Aborted,
        Reason::BacklogFull => Code::ResourceExhausted,
        Reason::TimerExists | Reason::TransactionExists => Code::AlreadyExists,
        Reason::TransactionNotFound => Code::NotFound,
        Reason::TransactionCommitted | Reason::TransactionRolledBack => Code::FailedPrecondition,
        Reason::ExchangeNotFound => Code::NotFound,
        Reason::ExchangeExists => Code::AlreadyExists,
        Reason::Unroutable => Code::FailedPrecondition,
        Reason::NoReply => Code::DeadlineExceeded,
        Reason::Unauthenticated => Code::Unauthenticated,
        Reason::PermissionDenied => Code::PermissionDenied,
        Reason::TokenNotFound => Code::NotFound,
        Reason::TokenExists => Code::AlreadyExists,
        Reason::Damaged => Code::DataLoss,
        Reason::Internal => Code::Internal,
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let reason = error.reason();
        let code = code_of(reason);
        let error = fit_in_trailers(error.into());
        let details = tonic_types::Status {
            code: code.into(),
            message: error.message.clone(),
            details: vec![prost_types::Any {
                type_url: TYPE_URL.to_owned(),
                value: error.encode_to_vec(),
            }],
        };
        let name = reason.as_str_name().trim_start_matches("ERROR_REASON_");
        let mut trailers = MetadataMap::new();
        trailers.insert(REASON_TRAILER, MetadataValue::from_static(name));
        let flag = |is_set| MetadataValue::from_static(if is_set { "true" } else { "false" });
        trailers.insert(RETRY_SAFE_TRAILER, flag(error.retry_safe));
        trailers.insert(OUTCOME_UNKNOWN_TRAILER, flag(error.outcome_unknown));
        let details = details.encode_to_vec().into();
        Status::with_details_and_metadata(code, error.message, details, trailers)
    }
}

/// Gives up the end of the message, then record indexes, then placements. Once a placement is
/// left out, the caller can no longer tell what was stored.
fn fit_in_trailers(mut error: v1::Error) -> v1::Error {
    if error.message.len() > MESSAGE_BYTES {
        let end = error.message.floor_char_boundary(MESSAGE_BYTES - 3);
        error.message.replace_range(end.., "...");
    }
    if error.encoded_len() > ERROR_BYTES {
        for placement in &mut error.stored {
            placement.record_indexes.clear();
        }
    }
    while error.encoded_len() > ERROR_BYTES {
        error.stored.truncate(error.stored.len() * 3 / 4);
        error.refused.truncate(error.refused.len() * 3 / 4);
        error.outcome_unknown = true;
    }
    error
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        if let Some(error) = error_in_details(&status) {
            return error.into();
        }
        // The status is gRPC's own: no handler of the broker made it.
        let causes = || successors(status.source(), |&cause| cause.source());
        let cause = (causes().last()).map_or(status.message().to_owned(), ToString::to_string);
        if causes().any(|cause| cause.is::<ConnectError>()) {
            return Error::new(ErrorReason::Unavailable, format!("cannot connect: {cause}"));
        }
        match status.code() {
            Code::OutOfRange => Error::new(ErrorReason::LimitExceeded, cause),
            Code::InvalidArgument => Error::new(ErrorReason::InvalidArgument, cause),
            Code::Unimplemented => Error::new(
                ErrorReason::FailedPrecondition,
                "the server does not know this call: check its address and its version",
            ),
            _ => Error::new(
                ErrorReason::Unavailable,
                format!("the connection failed: {cause}"),
            )
            .outcome_unknown(),
        }
    }
}

fn error_in_details(status: &Status) -> Option<v1::Error> {
    let details = tonic_types::Status::decode(status.details()).ok()?.details;
    let ours = details.iter().find(|any| any.type_url == TYPE_URL)?;
    v1::Error::decode(ours.value.as_slice()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_the_wire() {
        let error = Error::new(ErrorReason::NotLeader, "ask node 2").with_leader(Some(2));
        let status = Status::from(error.clone());
        assert_eq!(status.code(), Code::Unavailable);
        let trailers = [REASON_TRAILER, RETRY_SAFE_TRAILER, OUTCOME_UNKNOWN_TRAILER];
        let values = trailers.map(|name| status.metadata().get(name).unwrap());
        assert_eq!(values, ["NOT_LEADER", "true", "false"]);
        assert_eq!(Error::from(status), error);
    }

    #[test]
    fn a_broken_connection_leaves_the_outcome_unknown() {
        let error = Error::from(Status::unknown("transport error"));
        assert_eq!(error.reason(), ErrorReason::Unavailable);
        assert!(error.is_retry_safe() && error.is_outcome_unknown());
    }

    #[test]
    fn the_largest_error_fits_a_stubs_trailers() {
        let placement = |partition| v1::Placement {
            partition,
            base_offset: u64::MAX,
            count: 100,
            record_indexes: (0..100).collect(),
            duplicate: true,
            same_id: false,
        };
        for (partitions, is_cut) in [(100, false), (10_000, true)] {
            let error = Error::new(ErrorReason::DiskFull, "é".repeat(9_000))
                .with_stored((0..partitions).map(placement).collect());
            let status = Status::from(error);
            let mut trailers = Default::default();
            status.add_header(&mut trailers).unwrap();
            let sizes = trailers
                .iter()
                .map(|(k, v)| k.as_str().len() + v.len() + 32);
            assert!(sizes.sum::<usize>() < 7_800);
            let error = Error::from(status);
            assert_eq!(error.stored().len() < partitions as usize, is_cut);
            assert_eq!(error.is_outcome_unknown(), is_cut);
        }
    }
}
