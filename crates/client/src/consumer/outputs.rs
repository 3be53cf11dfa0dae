//! Acknowledgements that produce, gathered into one request.
//!
//! The broker takes such a request whole or not at all. So while it waits, `done[i]` is the receipt
//! that `produce[i]` was made of, and if some receipts are refused the others can be sent again.

use std::collections::HashSet;

use stratalog_api::limits::WRITES;
use stratalog_api::v1::{AckRequest, Receipt, Write};

/// A request takes further outputs up to this size.
pub const MOST_BYTES: usize = 1 << 20;

pub fn bytes_of(writes: &[Write]) -> usize {
    let parts = writes.iter().flat_map(|write| &write.batch);
    parts.map(|part| part.len()).sum()
}

/// Whether any record is produced. If not, the request is sent as a plain acknowledgement.
pub fn has_records(request: &AckRequest) -> bool {
    bytes_of(&request.produce) > 0
}

/// Whether `open` can take `writes` more, which bring it to `bytes`.
pub fn has_room(open: &AckRequest, writes: usize, bytes: usize) -> bool {
    !open.produce.is_empty() && open.produce.len() + writes.max(1) <= WRITES && bytes <= MOST_BYTES
}

pub fn add(open: &mut AckRequest, receipt: Receipt, mut writes: Vec<Write>) {
    if writes.is_empty() {
        writes.push(Write::default());
    }
    open.produce.append(&mut writes);
    open.done.resize(open.produce.len(), receipt);
}

/// The request to send: neighbouring writes that go the same way are one, and empty ones are gone.
pub fn joined(request: &AckRequest) -> AckRequest {
    let mut sent = request.clone();
    sent.done.dedup();
    sent.produce
        .retain(|write| write.batch.iter().any(|part| !part.is_empty()));
    sent.produce.dedup_by(|next, last| {
        let is_timer = |write: &Write| write.delay_ms.or(write.due_time_ms).is_some();
        let mut batches = [&mut *next, &mut *last].map(|write| std::mem::take(&mut write.batch));
        let joins = next == last && !is_timer(next);
        if joins {
            let [next, last] = &mut batches;
            last.append(next);
        }
        [next.batch, last.batch] = batches;
        joins
    });
    sent
}

/// What is left to send of a request that was refused because of these receipts.
pub fn without(request: &AckRequest, refused: &[Receipt]) -> Option<AckRequest> {
    let refused: HashSet<&Receipt> = refused.iter().collect();
    let pairs = request
        .done
        .iter()
        .copied()
        .zip(request.produce.iter().cloned());
    let (done, produce): (Vec<_>, Vec<_>) = pairs
        .filter(|(receipt, _)| !refused.contains(receipt))
        .unzip();
    let rest = AckRequest {
        done,
        produce,
        ..AckRequest::default()
    };
    Some(rest).filter(|rest| (1..request.done.len()).contains(&rest.done.len()))
}

#[cfg(test)]
mod tests {
    use stratalog_api::{Batch, NewRecord};

    use super::*;

    #[test]
    fn a_refused_receipt_takes_only_its_own_outputs_with_it() {
        let receipt = |tag| Receipt { tag, count: 1 };
        let write = |topic, value| Write::record(topic, NewRecord::new(value));
        let mut request = AckRequest::default();
        add(&mut request, receipt(1), vec![write("a", "1")]);
        add(
            &mut request,
            receipt(2),
            vec![write("a", "2"), write("b", "2")],
        );
        add(&mut request, receipt(3), Vec::new());
        add(&mut request, receipt(4), vec![write("a", "4")]);
        assert_eq!(joined(&request).done.len(), 4);
        assert_eq!(joined(&request).produce.len(), 3);

        let rest = joined(&without(&request, &[receipt(2)]).unwrap());
        assert_eq!(rest.done, [1, 3, 4].map(receipt));
        let [only] = <[Write; 1]>::try_from(rest.produce).unwrap();
        let batch = Batch::check(only.batch).unwrap();
        assert!(
            batch
                .records()
                .map(|record| record.value())
                .eq([b"1", b"4"])
        );
        assert_eq!(without(&request, &request.done), None);
    }
}
