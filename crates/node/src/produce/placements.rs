//! Telling a producer where the records of a part are.

use stratalog_api::v1::Placement;
use stratalog_route::Part;

use crate::wire::Appended;

/// One placement for the records that were stored, if any, and one for each run of duplicates.
pub(super) fn placements(part: Part, appended: Appended) -> Vec<Placement> {
    let count = part.batch.count();
    let mut stored = Placement {
        partition: part.partition,
        base_offset: appended.base_offset,
        count,
        record_indexes: part.record_indexes,
        duplicate: appended.duplicate,
        same_id: false,
    };
    let duplicates = appended.remark.unwrap_or_default().duplicates;
    if duplicates.is_empty() {
        return vec![stored];
    }
    let indexes = match std::mem::take(&mut stored.record_indexes) {
        all if all.is_empty() => (0..count).collect(),
        some => some,
    };
    let (mut all, mut next) = (Vec::new(), 0);
    for run in duplicates {
        let (start, end) = (run.index as usize, (run.index + run.count) as usize);
        stored.record_indexes.extend(&indexes[next..start]);
        next = end;
        all.push(Placement {
            partition: run.partition,
            base_offset: run.offset,
            count: run.count,
            record_indexes: indexes[start..end].to_vec(),
            duplicate: true,
            same_id: true,
        });
    }
    stored.record_indexes.extend(&indexes[next..]);
    stored.count = stored.record_indexes.len() as u32;
    if stored.count > 0 {
        all.insert(0, stored);
    }
    all
}
