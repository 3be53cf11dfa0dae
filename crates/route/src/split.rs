//! Placing a batch's records in partitions. It is a pure function, so a request that is sent again
//! splits the same way on any node, and each partition recognises its part.

use stratalog_api::{Batch, BatchBuilder, murmur2, partition_for_key};

/// The records of a batch that go to one partition, in their order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// Where they go.
    pub partition: u32,
    /// The records.
    pub batch: Batch,
    /// Which records of the whole batch these are. Empty when they are all of them.
    pub record_indexes: Vec<u32>,
}

/// The seed for [`split`] of a request. A producer's consecutive requests take partitions in turn,
/// from a new start every few. Otherwise one that alternates between two topics would use only
/// half the partitions of each.
pub fn seed_of(producer_id: &[u8], sequence: u64) -> u64 {
    const RUN: u64 = 16;
    let start = murmur2(producer_id) ^ murmur2(&(sequence / RUN).to_le_bytes());
    u64::from(start) + sequence % RUN
}

/// Splits `batch` over `partitions` partitions, which must not be 0, and returns the parts by
/// rising partition. A record is placed by its key, or else by its id; those with neither go
/// together to the partition that `seed` picks. Nothing is copied when there is only one part.
pub fn split(batch: &Batch, partitions: u32, seed: u64) -> Vec<Part> {
    let whole = |partition| Part {
        partition,
        batch: batch.clone(),
        record_indexes: Vec::new(),
    };
    if batch.is_empty() {
        return Vec::new();
    }
    if partitions == 1 {
        return vec![whole(0)];
    }
    let keyless = (seed % u64::from(partitions)) as u32;
    let mut targets = Vec::with_capacity(batch.count() as usize);
    targets.extend(batch.records().map(|record| {
        let key = record.placement_key();
        key.map_or(keyless, |key| partition_for_key(key, partitions))
    }));
    match targets.split_first() {
        Some((first, rest)) if rest.iter().all(|target| target == first) => vec![whole(*first)],
        _ => scatter(batch, partitions, &targets),
    }
}

/// Copies each record to its target, measuring first so that every part is allocated once.
fn scatter(batch: &Batch, partitions: u32, targets: &[u32]) -> Vec<Part> {
    const UNUSED: u32 = u32::MAX;
    let mut slots = vec![UNUSED; partitions as usize];
    let mut sizes: Vec<(u32, usize, usize)> = Vec::new();
    for (record, &target) in batch.records().zip(targets) {
        let slot = &mut slots[target as usize];
        if *slot == UNUSED {
            *slot = sizes.len() as u32;
            sizes.push((target, 0, 0));
        }
        let (_, count, bytes) = &mut sizes[*slot as usize];
        *count += 1;
        *bytes += record.raw().len();
    }

    let room = |&(partition, count, bytes): &(u32, usize, usize)| {
        let builder = BatchBuilder::with_capacity(bytes);
        (partition, builder, Vec::with_capacity(count))
    };
    let mut filling: Vec<_> = sizes.iter().map(room).collect();
    for ((record, &target), index) in batch.records().zip(targets).zip(0..) {
        let (_, builder, indexes) = &mut filling[slots[target as usize] as usize];
        builder.push_view(record);
        indexes.push(index);
    }

    filling.sort_unstable_by_key(|(partition, ..)| *partition);
    let part = |(partition, builder, record_indexes): (u32, BatchBuilder, Vec<u32>)| Part {
        partition,
        batch: builder.finish(),
        record_indexes,
    };
    filling.into_iter().map(part).collect()
}

#[cfg(test)]
mod tests {
    use stratalog_api::NewRecord;

    use super::*;

    fn batch_of(records: &[NewRecord<'_>]) -> Batch {
        let mut builder = BatchBuilder::new();
        records.iter().for_each(|record| builder.push(record));
        builder.finish()
    }

    #[test]
    fn records_go_by_key_then_id_then_seed() {
        // Of 1,000 partitions, "abc" has 107 and "21" has 340.
        let records = [
            NewRecord::new("0").key("21").id("abc"),
            NewRecord::new("1"),
            NewRecord::new("2").id("abc"),
            NewRecord::new("3").key("21"),
            NewRecord::new("4"),
        ];
        let part = |partition, indexes: &[u32]| Part {
            partition,
            batch: batch_of(&Vec::from_iter(
                indexes.iter().map(|&i| records[i as usize]),
            )),
            record_indexes: indexes.to_vec(),
        };
        assert_eq!(
            split(&batch_of(&records), 1000, 2005),
            [part(5, &[1, 4]), part(107, &[2]), part(340, &[0, 3])]
        );
    }

    #[test]
    fn keyless_requests_spread_whatever_the_step_between_their_sequences() {
        for step in [1, 2, 4, 1000] {
            let mut counts = [0; 4];
            for request in 0..4000 {
                counts[(seed_of(b"p", request * step) % 4) as usize] += 1;
            }
            assert!(
                counts.iter().all(|&count| count > 800),
                "{step}: {counts:?}"
            );
        }
    }

    #[test]
    fn keyless_requests_take_turns_and_are_not_copied() {
        let batch = batch_of(&[NewRecord::new("a"), NewRecord::new("b")]);
        let mut partitions = Vec::new();
        for sequence in 0..4 {
            let [part] = split(&batch, 4, seed_of(b"p", sequence))
                .try_into()
                .unwrap();
            assert_eq!(part.batch.bytes().as_ptr(), batch.bytes().as_ptr());
            assert!(part.record_indexes.is_empty());
            partitions.push(part.partition);
        }
        partitions.sort();
        assert_eq!(partitions, [0, 1, 2, 3]);
    }
}
