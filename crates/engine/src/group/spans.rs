//! Rising offsets or tags in pieces, and their stored form.
//!
//! What a keyed group leases is scattered, since it passes over the keys that are out. A piece holds
//! up to 64 such numbers, so that the work goes by words and not by gaps.
//!
//! ```text
//! a run:              | distance from the end of the piece before | length |
//! scattered numbers:  | distance to the first of them             | 0      | the bits of their word |
//! ```

use std::iter::from_fn;
use std::num::NonZeroU64;
use std::ops::Range;

/// Consecutive offsets or tags.
pub type Run = Range<u64>;

const WHOLE: u64 = u64::MAX;

/// A run of any length, or some numbers of one aligned word of 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its first number, and the one after its last.
    pub start: u64,
    pub end: u64,
    /// Which numbers of the word it has, or [`WHOLE`] for a run.
    bits: u64,
}

impl From<Run> for Span {
    #[inline]
    fn from(Run { start, end }: Run) -> Span {
        let (end, bits) = (end.max(start), WHOLE);
        Span { start, end, bits }
    }
}

impl Span {
    /// The numbers `64 * index + n`, for each bit `n` that is set.
    #[inline]
    pub fn of_word(index: u64, bits: u64) -> Span {
        let (low, high) = (bits.trailing_zeros(), 64 - bits.leading_zeros());
        let (start, end) = (index * 64 + u64::from(low), index * 64 + u64::from(high));
        // Adding the lowest bit clears its run, and leaves any other.
        match bits & bits.wrapping_add(bits.isolate_lowest_one()) != 0 {
            true => Span { start, end, bits },
            false => Span::from(start..end),
        }
    }

    #[inline]
    pub fn is_run(self) -> bool {
        self.bits == WHOLE
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// How many numbers it has.
    #[inline]
    pub fn len(self) -> u64 {
        match self.is_run() {
            true => self.end - self.start,
            false => self.bits.count_ones().into(),
        }
    }

    /// From its first number to its last, gaps included.
    #[inline]
    pub fn hull(self) -> Run {
        self.start..self.end
    }

    #[inline]
    pub fn contains(self, number: u64) -> bool {
        self.hull().contains(&number) && self.bits >> (number % 64) & 1 == 1
    }

    /// Its numbers below `at`, and the others.
    #[inline]
    pub fn split(self, at: u64) -> (Span, Span) {
        if at <= self.start {
            (Span::from(self.start..self.start), self)
        } else if at >= self.end {
            (self, Span::from(self.end..self.end))
        } else if self.is_run() {
            (Span::from(self.start..at), Span::from(at..self.end))
        } else {
            let above = WHOLE << (at % 64);
            let part = |mask: u64| Span::of_word(at / 64, self.bits & mask);
            (part(!above), part(above))
        }
    }

    /// Its first `count` numbers, and the others.
    #[inline]
    pub fn split_after(self, count: u64) -> (Span, Span) {
        self.split(match count >= self.end - self.start {
            true => self.end,
            false if self.is_run() || count == 0 => self.start + count,
            false => {
                let rest = (0..count).fold(self.bits, |bits, _| bits & bits.wrapping_sub(1));
                self.start / 64 * 64 + u64::from(rest.trailing_zeros())
            }
        })
    }

    /// Takes its part of its first word off the front, as that word's index and bits.
    #[inline]
    pub(super) fn pop_word(&mut self) -> (u64, u64) {
        let (index, low) = (self.start / 64, self.start % 64);
        let width = (64 - low).min(self.end - self.start);
        self.start += width;
        (index, WHOLE >> (64 - width) << low & self.bits)
    }

    /// The index and the bits of each word that it touches.
    #[inline]
    pub fn words(mut self) -> impl Iterator<Item = (u64, u64)> {
        from_fn(move || (!self.is_empty()).then(|| self.pop_word()))
    }

    #[inline]
    pub fn runs(self) -> impl Iterator<Item = Run> + Clone {
        let (base, mut left) = (self.start / 64 * 64, self.bits);
        from_fn(move || match left {
            0 => None,
            WHOLE => {
                left = 0;
                Some(self.hull()).filter(|run| !run.is_empty())
            }
            _ => {
                let low = left.trailing_zeros();
                // Adding the lowest bit carries through its run, and clears it.
                let carried = left.wrapping_add(1 << low);
                left &= carried;
                Some(base + u64::from(low)..base + u64::from(carried.trailing_zeros()))
            }
        })
    }
}

/// The places of the bits that are set, lowest first.
#[inline(always)]
pub(super) fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    from_fn(move || {
        let lowest = NonZeroU64::new(bits)?.trailing_zeros();
        bits &= bits - 1;
        Some(lowest as usize)
    })
}

/// Collects rising numbers, some bits of a word at a time.
#[derive(Default)]
pub(super) struct Gathered {
    spans: Vec<Span>,
    index: u64,
    bits: u64,
}

impl Gathered {
    #[inline(always)]
    pub fn push(&mut self, index: u64, bits: u64) {
        if index != self.index {
            self.flush();
            self.index = index;
        }
        self.bits |= bits;
    }

    fn flush(&mut self) {
        let bits = std::mem::take(&mut self.bits);
        push_span(&mut self.spans, Span::of_word(self.index, bits));
    }

    pub fn finish(mut self) -> Vec<Span> {
        self.flush();
        self.spans
    }
}

/// Adds a span after the others, joining it to the last if they are runs that touch.
#[inline]
pub fn push_span(spans: &mut Vec<Span>, span: Span) {
    match spans.last_mut() {
        _ if span.is_empty() => {}
        Some(last) if last.end == span.start && last.is_run() && span.is_run() => {
            last.end = span.end
        }
        _ => spans.push(span),
    }
}

/// The runs that some spans are made of.
pub(super) fn runs_of(spans: impl IntoIterator<Item = Span>) -> Vec<Run> {
    spans.into_iter().flat_map(Span::runs).collect()
}

/// Rising runs or spans in their stored form.
pub fn pack(spans: impl IntoIterator<Item = impl Into<Span>>) -> Vec<u64> {
    let spans = spans.into_iter().map(Into::into);
    let mut packed = Vec::with_capacity(3 * spans.size_hint().0);
    let (mut end, mut follows_run) = (0, false);
    for span in spans {
        match packed.last_mut() {
            _ if span.is_empty() => continue,
            _ if !span.is_run() => packed.extend([span.start - end, 0, span.bits]),
            Some(length) if follows_run && span.start == end => *length += span.len(),
            _ => packed.extend([span.start - end, span.len()]),
        }
        (end, follows_run) = (span.end, span.is_run());
    }
    packed
}

/// The spans that [`pack`] stored.
pub fn unpack_spans(mut packed: &[u64]) -> impl Iterator<Item = Span> + Clone + '_ {
    let mut end = 0;
    from_fn(move || {
        let span;
        (span, packed) = match *packed {
            [distance, 0, bits, ref rest @ ..] => {
                (Span::of_word((end + distance) / 64, bits), rest)
            }
            [distance, length, ref rest @ ..] => {
                (Span::from(end + distance..end + distance + length), rest)
            }
            _ => return None,
        };
        end = span.end;
        Some(span)
    })
}

/// The same numbers, as runs.
pub fn unpack(packed: &[u64]) -> impl Iterator<Item = Run> + Clone + '_ {
    unpack_spans(packed).flat_map(Span::runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_keep_their_numbers_when_they_are_stored_and_split() {
        let numbers_of = |span: Span| Vec::from_iter(span.runs().flatten());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let gaps = random.u32(..[3, 30, 100][random.clone().usize(..3)]);
            let numbers = Vec::from_iter((0..400).filter(|_| random.u32(..100) >= gaps));
            let mut gathered = Gathered::default();
            numbers
                .iter()
                .for_each(|&number| gathered.push(number / 64, 1 << (number % 64)));
            let spans = gathered.finish();
            let packed = pack(spans.iter().copied());
            assert!(unpack_spans(&packed).eq(spans.iter().copied()));
            assert!(unpack(&packed).flatten().eq(numbers));
            for span in spans {
                let (all, at, count) = (numbers_of(span), random.u64(..400), random.u64(..70));
                assert_eq!(span.len(), all.len() as u64);
                assert_eq!(span.contains(at), all.contains(&at));
                let below = all.partition_point(|&number| number < at);
                let splits = [
                    (span.split(at), below),
                    (span.split_after(count), all.len().min(count as usize)),
                ];
                for ((low, high), place) in splits {
                    assert_eq!(numbers_of(low), all[..place]);
                    assert_eq!(numbers_of(high), all[place..]);
                }
            }
        }
    }
}
