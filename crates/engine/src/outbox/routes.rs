//! Parcels that an exchange routed: records for several topics, which an outbox stores once.

use stratalog_api::{Batch, BatchBuilder};

use crate::stored::{ExchangeDefinition, Parcel, Route, Topic};

impl Parcel {
    /// Records for `targets`, each of which takes those at some rising indexes, or all if it names none.
    pub fn routed<'a>(
        exchange: &ExchangeDefinition,
        batch: Batch,
        targets: impl Iterator<Item = (&'a Topic, Vec<u32>)>,
    ) -> Parcel {
        let route = |(topic, mut picks): (&Topic, Vec<u32>)| {
            let mut previous = 0;
            for pick in &mut picks {
                *pick -= std::mem::replace(&mut previous, *pick);
            }
            Route {
                topic_id: topic.id,
                topic: topic.name.clone(),
                layout: topic.layout,
                picks,
            }
        };
        Parcel {
            routes: targets.map(route).collect(),
            is_routed: true,
            ..Parcel::new(exchange.id, &exchange.name, 0, batch)
        }
    }

    /// The ids of the topics that its records go to.
    pub fn topic_ids(&self) -> impl Iterator<Item = u64> {
        let own = (!self.is_routed).then_some(self.topic_id);
        own.into_iter()
            .chain(self.routes.iter().map(|route| route.topic_id))
    }

    /// The names of its topic and of its exchange, one of which is empty.
    pub fn addressee(&self) -> (String, String) {
        match self.is_routed {
            true => (String::new(), self.topic.clone()),
            false => (self.topic.clone(), String::new()),
        }
    }

    /// The bytes of the copies that its routes make.
    pub fn copied_bytes(&self) -> usize {
        let batch = self.records();
        let is_divided = self.routes.iter().any(|route| !route.picks.is_empty());
        let records = batch.records().take_while(|_| is_divided);
        let sizes: Vec<_> = records.map(|record| record.raw().len()).collect();
        let bytes = |route: &Route| match route.picks.is_empty() {
            true => self.batch.len(),
            false => route.indexes().map(|index| sizes[index]).sum(),
        };
        self.routes.iter().map(bytes).sum()
    }

    /// The most topics that one of its records goes to. It needs no batch.
    pub(super) fn most_copies(&self) -> usize {
        let (mut whole, mut picked) = (usize::from(!self.is_routed), Vec::new());
        for route in &self.routes {
            whole += usize::from(route.picks.is_empty());
            for index in route.indexes() {
                picked.resize(picked.len().max(index + 1), 0);
                picked[index] += 1;
            }
        }
        whole + picked.into_iter().max().unwrap_or(0)
    }

    /// A parcel for each of its topics.
    pub fn spread(self) -> Vec<Parcel> {
        if !self.is_routed {
            return vec![self];
        }
        let batch = self.records();
        let is_divided = self.routes.iter().any(|route| !route.picks.is_empty());
        let records: Vec<_> = batch.records().take_while(|_| is_divided).collect();
        let parcel = |route: Route| {
            let picked = route.indexes().map(|index| records[index]);
            let mut part =
                BatchBuilder::with_capacity(picked.clone().map(|record| record.raw().len()).sum());
            picked.for_each(|record| part.push_view(record));
            let part = if part.is_empty() {
                batch.clone()
            } else {
                part.finish()
            };
            Parcel::new(route.topic_id, route.topic, route.layout, part)
        };
        self.routes.into_iter().map(parcel).collect()
    }
}

impl Route {
    fn indexes(&self) -> impl Iterator<Item = usize> + Clone {
        self.picks.iter().scan(0, |index, gap| {
            *index += *gap as usize;
            Some(*index)
        })
    }
}

#[cfg(test)]
mod tests {
    use stratalog_api::NewRecord;

    use super::*;

    #[test]
    fn each_topic_gets_the_records_that_it_was_given() {
        let mut batch = BatchBuilder::new();
        for value in ["a", "b", "c", "d"] {
            batch.push(&NewRecord::new(value));
        }
        let topics = [7, 8, 9].map(|id| Topic {
            id,
            ..Topic::default()
        });
        let targets = topics.iter().zip([vec![0, 1, 3], vec![], vec![2]]);
        let parcel = Parcel::routed(&ExchangeDefinition::default(), batch.finish(), targets);
        assert_eq!(Vec::from_iter(parcel.topic_ids()), [7, 8, 9]);
        assert_eq!(parcel.most_copies(), 2);
        let contents = |parcel: Parcel| {
            let batch = parcel.records();
            let values: Vec<_> = batch.records().map(|record| record.value()).collect();
            (parcel.topic_id, String::from_utf8(values.concat()).unwrap())
        };
        let spread = Vec::from_iter(parcel.spread().into_iter().map(contents));
        assert_eq!(
            spread,
            [(7, "abd".into()), (8, "abcd".into()), (9, "c".into())]
        );
    }
}
