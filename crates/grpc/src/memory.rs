//! What clients' connections make this node hold, and the bound on it.
//!
//! Each connection has an [`Account`], which is charged for the connection itself, its open calls, what
//! it has sent that no call has read, its requests until they are answered, and its replies until they
//! are written. As the total grows, the node does three things in turn:
//!
//! 1. It stops reading from connections whose earlier bytes still wait.
//! 2. It refuses large requests, which are safe to send again.
//! 3. At the limit it closes connections, first those that have shown no token where one is needed, and
//!    then those that have held the most for the longest.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;

/// A request of up to this size is never refused, nor does this much that is unread stop the reading.
const SMALL_BYTES: usize = 64 << 10;
/// Pings and window updates come in reads of up to this size, and no call will ever read them.
const CONTROL_BYTES: usize = 64;
/// The age that any byte counts as having, besides its own.
const BASE_AGE_MS: u128 = 100;
/// A connection whose requests and replies are this old on average gives way to a new request.
const STALLED_MS: u128 = 5_000;

pub struct Memory {
    limit: usize,
    total: AtomicUsize,
    /// The part of `total` that no call has read.
    unread: AtomicUsize,
    accounts: Mutex<Vec<Weak<Account>>>,
    started: Instant,
}

pub struct Account {
    memory: Arc<Memory>,
    client: SocketAddr,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For the connection and its calls, which may rightly last for ever.
    standing: usize,
    /// For requests and replies, and the sum of the time at which each of those bytes was charged.
    passing: usize,
    passing_since_ms: u128,
    /// HTTP/2 does not tell what it buffers, so this is what the socket gave less what calls took.
    /// That counts headers too, and is put right whenever every call has read all there is.
    unread: usize,
    /// How many request bodies are at each [`Reading`].
    behind: usize,
    waiting: usize,
    is_paused: bool,
    /// It has shown a token, or needs none.
    is_admitted: bool,
    /// It no longer counts in the total, and its connection fails.
    is_closed: bool,
    connection: Option<Waker>,
}

/// How far a call is with its request.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// There may be more for it to read.
    Behind,
    /// It has read all that came, and waits for more.
    Waiting,
    /// It has not begun, or has finished.
    Not,
}

/// Which connections may be closed.
#[derive(Clone, Copy, PartialEq)]
enum Whom {
    Stalled,
    Any,
}

/// Bytes on an account, until this is dropped.
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
    /// None for a standing one.
    since_ms: Option<u128>,
}

impl Memory {
    pub fn new(limit: usize) -> Arc<Memory> {
        Arc::new(Memory {
            limit,
            total: AtomicUsize::new(0),
            unread: AtomicUsize::new(0),
            accounts: Mutex::default(),
            started: Instant::now(),
        })
    }

    pub fn open(self: &Arc<Self>, client: SocketAddr) -> Arc<Account> {
        let account = Arc::new(Account {
            memory: self.clone(),
            client,
            state: Mutex::default(),
        });
        let mut accounts = self.accounts.lock();
        if accounts.len() == accounts.capacity() {
            accounts.retain(|account| account.strong_count() > 0);
        }
        accounts.push(Arc::downgrade(&account));
        account
    }

    fn now_ms(&self) -> u128 {
        self.started.elapsed().as_millis()
    }

    /// Closes connections until the total is down to `goal`.
    fn shed(&self, goal: usize, whom: Whom) {
        let (accounts, now_ms) = (self.accounts.lock(), self.now_ms());
        if self.total.load(Relaxed) <= goal {
            return;
        }
        let weigh = |account: Arc<Account>| {
            let state = account.state.lock();
            let waited = (state.passing as u128 * now_ms).saturating_sub(state.passing_since_ms);
            // A long poll's request is old too, but closing its connection would free next to nothing.
            let is_stalled =
                state.passing > SMALL_BYTES && waited >= STALLED_MS * state.passing as u128;
            let weight = waited + state.bytes() as u128 * BASE_AGE_MS;
            let is_candidate = (is_stalled || whom == Whom::Any) && !state.is_closed;
            let rank = (state.is_admitted, Reverse(weight));
            drop(state);
            is_candidate.then_some((rank, account))
        };
        let open = accounts.iter().filter_map(Weak::upgrade);
        let mut candidates: Vec<_> = open.filter_map(weigh).collect();
        candidates.sort_by_key(|(rank, _)| *rank);
        let needed = (candidates.iter()).take_while(|_| self.total.load(Relaxed) > goal);
        let closed = needed.inspect(|(_, account)| account.close()).count();
        if closed > 0 {
            tracing::warn!(
                "clients have used up --client-memory, {} MiB: closed {closed} of their connections, first that from {}",
                self.limit >> 20,
                candidates[0].1.client
            );
        }
    }
}

impl State {
    fn bytes(&self) -> usize {
        self.standing + self.passing + self.unread
    }

    /// Its share of the total, and of what is unread.
    fn counted(&self) -> (usize, usize) {
        match self.is_closed {
            true => (0, 0),
            false => (self.bytes(), self.unread),
        }
    }

    fn count_of(&mut self, reading: Reading) -> Option<&mut usize> {
        match reading {
            Reading::Behind => Some(&mut self.behind),
            Reading::Waiting => Some(&mut self.waiting),
            Reading::Not => None,
        }
    }
}

impl Account {
    /// Makes a change, keeps the totals in step, and enforces the limit.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let (memory, mut state) = (&self.memory, self.state.lock());
        let before = state.counted();
        change(&mut state);
        let after = state.counted();
        // The sums wrap, so adding a difference that wrapped subtracts.
        memory
            .unread
            .fetch_add(after.1.wrapping_sub(before.1), Relaxed);
        let added = after.0.wrapping_sub(before.0);
        let total = memory.total.fetch_add(added, Relaxed).wrapping_add(added);
        drop(state);
        if after.0 > before.0 && total > memory.limit {
            memory.shed(memory.limit / 8 * 7, Whom::Any);
        }
    }

    /// Takes it out of the total, and fails its connection.
    pub fn close(&self) {
        let mut connection = None;
        self.change(|state| (state.is_closed, connection) = (true, state.connection.take()));
        connection.into_iter().for_each(Waker::wake);
    }

    pub fn admit(&self) {
        self.state.lock().is_admitted = true;
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// For what lasts as long as a connection or a call.
    pub fn stand(self: &Arc<Self>, bytes: usize) -> Charge {
        self.charge_since(None, bytes)
    }

    /// For a request or a reply.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.charge_since(Some(self.memory.now_ms()), bytes)
    }

    fn charge_since(self: &Arc<Self>, since_ms: Option<u128>, bytes: usize) -> Charge {
        let mut charge = Charge {
            account: self.clone(),
            bytes: 0,
            since_ms,
        };
        charge.grow(bytes);
        charge
    }

    /// Whether a request of this size should be taken now.
    pub fn has_room(&self, bytes: usize) -> bool {
        let memory = &self.memory;
        let goal = (memory.limit / 4 * 3).saturating_sub(bytes);
        let fits = || bytes <= SMALL_BYTES || memory.total.load(Relaxed) <= goal;
        fits() || {
            memory.shed(goal, Whom::Stalled);
            fits()
        }
    }

    /// Whether the socket may be read now, or `None` if the connection is to fail. A change wakes `waker`.
    pub fn may_read(&self, waker: &Waker) -> Option<bool> {
        let mut state = self.state.lock();
        match &mut state.connection {
            Some(known) => known.clone_from(waker),
            unknown => *unknown = Some(waker.clone()),
        }
        state.is_paused = self.should_pause(&state);
        (!state.is_closed).then_some(!state.is_paused)
    }

    /// A call that waits for bytes could never finish if the socket were left unread.
    fn should_pause(&self, state: &State) -> bool {
        let is_backed_up = state.behind > 0 && state.waiting == 0 && state.unread > SMALL_BYTES;
        is_backed_up && self.memory.unread.load(Relaxed) > self.memory.limit / 4
    }

    /// The socket gave `bytes`. HTTP/2 buffers no more than `window` in all.
    pub fn note_received(&self, bytes: usize, window: usize) {
        self.change(|state| {
            if bytes > CONTROL_BYTES || state.behind > 0 {
                state.unread = window.min(state.unread + bytes);
            }
        });
    }

    /// A call took `bytes` of its request, and went from one [`Reading`] to another.
    pub fn note_read(&self, bytes: usize, from: Reading, to: Reading) {
        let mut connection = None;
        self.change(|state| {
            state
                .count_of(from)
                .into_iter()
                .for_each(|count| *count -= 1);
            state.count_of(to).into_iter().for_each(|count| *count += 1);
            state.unread = match state.behind {
                0 => 0,
                _ => state.unread.saturating_sub(bytes),
            };
            if state.is_paused && !self.should_pause(state) {
                (state.is_paused, connection) = (false, state.connection.clone());
            }
        });
        connection.into_iter().for_each(Waker::wake);
    }
}

impl Charge {
    /// Adds `bytes`, which count as old as the others.
    pub fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.account.change(|state| match self.since_ms {
            None => state.standing += bytes,
            Some(since_ms) => {
                state.passing += bytes;
                state.passing_since_ms += bytes as u128 * since_ms;
            }
        });
    }

    /// The same bytes, for as long as a call lasts.
    pub fn into_standing(self) -> Charge {
        let (account, bytes) = (self.account.clone(), self.bytes);
        drop(self);
        account.stand(bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.change(|state| match self.since_ms {
            None => state.standing -= self.bytes,
            Some(since_ms) => {
                state.passing -= self.bytes;
                state.passing_since_ms -= self.bytes as u128 * since_ms;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn accounts<const N: usize>(limit: usize) -> (Arc<Memory>, [Arc<Account>; N]) {
        let memory = Memory::new(limit);
        let accounts = std::array::from_fn(|_| memory.open(([127, 0, 0, 1], 1).into()));
        (memory, accounts)
    }

    #[test]
    fn the_largest_holder_is_closed_and_the_total_comes_back_to_nothing() {
        let (memory, [hoarder, modest]) = accounts(64 * MIB);
        let charges = [hoarder.charge(60 * MIB), modest.stand(MIB)];
        assert!(!modest.has_room(MIB) && modest.has_room(SMALL_BYTES));
        let more = modest.charge(4 * MIB);
        assert!(hoarder.is_closed() && !modest.is_closed());
        assert_eq!(memory.total.load(Relaxed), 5 * MIB);
        drop((charges, more));
        assert_eq!(memory.total.load(Relaxed), 0);
    }

    #[test]
    fn connections_without_a_token_give_way_to_larger_ones_with_a_token() {
        let (_memory, [member, strangers @ ..]) = accounts::<4>(64 * MIB);
        member.admit();
        let _idle = strangers.each_ref().map(|it| it.stand(10 * MIB));
        let _busy = member.charge(35 * MIB);
        assert!(!member.is_closed());
        assert_eq!(strangers.map(|it| it.is_closed()), [true, false, false]);
    }

    #[test]
    fn reading_pauses_while_bytes_wait_and_no_call_needs_more() {
        let (memory, [account]) = accounts(64 * MIB);
        let may_read = || account.may_read(Waker::noop()).unwrap();
        account.note_read(0, Reading::Not, Reading::Behind);
        account.note_received(20 * MIB, 32 * MIB);
        assert!(!may_read());
        account.note_read(0, Reading::Not, Reading::Waiting);
        assert!(may_read());
        account.note_read(MIB, Reading::Behind, Reading::Not);
        account.note_received(17, 32 * MIB);
        assert_eq!(memory.total.load(Relaxed), 0);
    }
}
