//! Sets of offsets or tags that are cheap both for long runs and for scattered numbers.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::iter::{Peekable, from_fn};

pub use super::spans::{Run, pack, unpack};
use super::spans::{Span, push_span};

/// Every number.
pub const ALL: Run = 0..u64::MAX;

const WORDS: usize = 8;
const PAGE: u64 = 64 * WORDS as u64;

/// A bitmap that stores only its pages that are not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Numbers {
    pages: BTreeMap<u64, [u64; WORDS]>,
    len: u64,
}

impl Numbers {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<u64> {
        let (page, words) = self.pages.first_key_value()?;
        let word = words.iter().position(|&bits| bits != 0)?;
        Some(page * PAGE + word as u64 * 64 + u64::from(words[word].trailing_zeros()))
    }

    #[inline]
    pub fn contains(&self, number: u64) -> bool {
        let is_set =
            |words: &[u64; WORDS]| words[(number % PAGE / 64) as usize] >> (number % 64) & 1 == 1;
        self.pages.get(&(number / PAGE)).is_some_and(is_set)
    }

    /// Which of the 64 numbers from `64 * index` on it has.
    #[inline]
    pub fn word(&self, index: u64) -> u64 {
        let words = self.pages.get(&(index / WORDS as u64));
        words.map_or(0, |words| words[index as usize % WORDS])
    }

    pub fn intersects(&self, run: Run) -> bool {
        !self.is_empty() && self.runs(run).next().is_some()
    }

    pub fn count(&self, within: Run) -> u64 {
        self.runs(within).map(|run| run.end - run.start).sum()
    }

    #[inline]
    pub fn insert(&mut self, run: Run) {
        self.insert_all([run]);
    }

    #[inline]
    pub fn remove(&mut self, run: Run) {
        self.remove_all([run]);
    }

    /// Runs that follow one another in a page share its lookup.
    pub fn insert_all(&mut self, runs: impl IntoIterator<Item = impl Into<Span>>) {
        let mut runs = spans_of(runs);
        while let Some(first) = runs.peek() {
            let page = first.start / PAGE;
            let words = self.pages.entry(page).or_default();
            take_page(&mut runs, page, |word, mask| {
                self.len += u64::from((mask & !words[word]).count_ones());
                words[word] |= mask;
            });
        }
    }

    /// Runs that follow one another in a page share its lookup.
    pub fn remove_all(&mut self, runs: impl IntoIterator<Item = impl Into<Span>>) {
        let mut runs = spans_of(runs);
        while !self.is_empty()
            && let Some(first) = runs.peek_mut()
        {
            let page = first.start / PAGE;
            let Entry::Occupied(mut entry) = self.pages.entry(page) else {
                let next = self.pages.range(page..).next();
                *first = first
                    .split(next.map_or(u64::MAX, |(page, _)| page * PAGE))
                    .1;
                runs.next_if(|run| run.is_empty());
                continue;
            };
            let words = entry.get_mut();
            take_page(&mut runs, page, |word, mask| {
                self.len -= u64::from((mask & words[word]).count_ones());
                words[word] &= !mask;
            });
            if *words == [0; WORDS] {
                entry.remove();
            }
        }
    }

    /// Drops the lowest numbers until `pages` pages are left, and returns a bound on those dropped.
    pub fn keep_last_pages(&mut self, pages: usize) -> u64 {
        let kept = self.pages.len().checked_sub(pages + 1);
        let last_dropped = kept.and_then(|index| self.pages.keys().nth(index));
        let bound = last_dropped.map_or(0, |page| (page + 1) * PAGE);
        self.remove(0..bound);
        bound
    }

    /// The numbers within a range, as rising runs that do not touch.
    pub fn runs(&self, within: Run) -> impl Iterator<Item = Run> + '_ {
        let mut pages = self.pages.range(within.start / PAGE..).peekable();
        let mut at = within.start;
        from_fn(move || {
            let start = loop {
                let (&page, words) = *pages.peek()?;
                at = at.max(page * PAGE);
                if at >= within.end {
                    return None;
                }
                match find(words, at - page * PAGE, 0) {
                    Some(bit) => break page * PAGE + bit,
                    None => pages.next(),
                };
            };
            at = start;
            while at < within.end
                && let Some(&(&page, words)) = pages.peek()
                && page == at / PAGE
            {
                if let Some(bit) = find(words, at % PAGE, u64::MAX) {
                    at = page * PAGE + bit;
                    break;
                }
                at = (page + 1) * PAGE;
                pages.next();
            }
            (start < within.end).then(|| start..at.min(within.end))
        })
    }

    /// The lowest `count` numbers.
    pub fn lowest(&self, mut count: u64) -> Vec<Span> {
        let mut lowest = Vec::new();
        let pages = self.pages.iter();
        for (index, &bits) in pages.flat_map(|(page, words)| (page * WORDS as u64..).zip(words)) {
            if count == 0 {
                break;
            }
            let span = Span::of_word(index, bits).split_after(count).0;
            count -= span.len();
            push_span(&mut lowest, span);
        }
        lowest
    }

    /// The parts of `run` that are not in the set.
    pub fn gaps(&self, run: Run) -> impl Iterator<Item = Run> + '_ {
        let mut at = run.start;
        let present = self.runs(run.clone()).chain(Some(run.end..run.end));
        let gaps = present.map(move |next| std::mem::replace(&mut at, next.end)..next.start);
        gaps.filter(|gap| !gap.is_empty())
    }
}

impl FromIterator<Run> for Numbers {
    fn from_iter<Runs: IntoIterator<Item = Run>>(runs: Runs) -> Self {
        let mut numbers = Self::default();
        numbers.insert_all(runs);
        numbers
    }
}

#[inline]
fn spans_of(
    runs: impl IntoIterator<Item = impl Into<Span>>,
) -> Peekable<impl Iterator<Item = Span>> {
    let spans = runs.into_iter().map(Into::into);
    spans.filter(|span: &Span| !span.is_empty()).peekable()
}

/// Takes from the front of `runs` what lies in `page`, and visits its words.
#[inline]
fn take_page(
    runs: &mut Peekable<impl Iterator<Item = Span>>,
    page: u64,
    mut visit: impl FnMut(usize, u64),
) {
    while let Some(run) = runs.peek_mut().filter(|run| run.start / PAGE == page) {
        let (index, bits) = run.pop_word();
        visit(index as usize % WORDS, bits);
        runs.next_if(|run| run.is_empty());
    }
}

/// The first bit at or after `from` that is set once its word is xor-ed with `flip`.
#[inline]
fn find(words: &[u64; WORDS], from: u64, flip: u64) -> Option<u64> {
    let mut mask = u64::MAX << (from % 64);
    for word in from / 64..WORDS as u64 {
        let bits = (words[word as usize] ^ flip) & mask;
        if bits != 0 {
            return Some(word * 64 + u64::from(bits.trailing_zeros()));
        }
        mask = u64::MAX;
    }
    None
}

/// The run of just one number.
pub fn one(number: u64) -> Run {
    number..number + 1
}

/// The first `count` numbers of some runs.
pub fn first_of(runs: impl Iterator<Item = Run>, mut count: u64) -> impl Iterator<Item = Run> {
    runs.map_while(move |run| {
        let length = count.min(run.end - run.start);
        count -= length;
        (length > 0).then_some(run.start..run.start + length)
    })
}

/// Adds a run after the others, joining it to the last if they touch.
#[inline]
pub fn push_run(runs: &mut Vec<Run>, run: Run) {
    match runs.last_mut() {
        Some(last) if last.end == run.start => last.end = run.end,
        _ => runs.push(run),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut numbers, mut model) = (Numbers::default(), BTreeSet::new());
        for _ in 0..3_000 {
            let mut any_run = || {
                let (start, longest) = (random.u64(..3_000), [2, 70, 1_200][random.usize(..3)]);
                start..start + random.u64(..longest)
            };
            let (changed, seen) = (any_run(), any_run());
            if random.bool() {
                numbers.insert(changed.clone());
                model.extend(changed);
            } else {
                numbers.remove(changed.clone());
                model.retain(|number| !changed.contains(number));
            }
            assert_eq!(numbers.len(), model.len() as u64);
            assert_eq!(numbers.first(), model.first().copied());
            assert_eq!(numbers.contains(seen.start), model.contains(&seen.start));
            let runs: Vec<Run> = numbers.runs(seen.clone()).collect();
            assert!(runs.windows(2).all(|pair| pair[0].end < pair[1].start));
            assert!(
                unpack(&pack(runs))
                    .flatten()
                    .eq(model.range(seen.clone()).copied())
            );
            let lowest = numbers.lowest(seen.start);
            let expected = model.iter().copied().take(seen.start as usize);
            assert!(unpack(&pack(lowest.clone())).flatten().eq(expected));
            let mut rest = numbers.clone();
            rest.remove_all(lowest.clone());
            assert_eq!(rest.len(), numbers.len().saturating_sub(seen.start));
            rest.insert_all(lowest);
            assert_eq!(rest, numbers);
            let absent = seen.clone().filter(|number| !model.contains(number));
            assert!(numbers.gaps(seen).flatten().eq(absent));
        }
    }
}
