//! Work for a thread. Closing refuses new work and lets the thread finish the rest.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub(crate) struct Queue<T> {
    inner: Mutex<Inner<T>>,
    changed: Condvar,
}

struct Inner<T> {
    items: VecDeque<T>,
    closed: bool,
}

impl<T> Default for Queue<T> {
    fn default() -> Queue<T> {
        let items = VecDeque::new();
        Queue {
            inner: Mutex::new(Inner {
                items,
                closed: false,
            }),
            changed: Condvar::new(),
        }
    }
}

impl<T> Queue<T> {
    /// Gives the item back if the queue is closed.
    pub fn push(&self, item: T) -> Result<(), T> {
        let mut inner = self.inner.lock();
        if inner.closed {
            return Err(item);
        }
        inner.items.push_back(item);
        drop(inner);
        self.changed.notify_one();
        Ok(())
    }

    /// Waits for an item. `None` means that the timeout passed, or that the queue is finished.
    pub fn pop(&self, timeout: Option<Duration>) -> Option<T> {
        let mut inner = self.inner.lock();
        let idle = |inner: &mut Inner<T>| inner.items.is_empty() && !inner.closed;
        match timeout {
            Some(timeout) => _ = self.changed.wait_while_for(&mut inner, idle, timeout),
            None => self.changed.wait_while(&mut inner, idle),
        }
        inner.items.pop_front()
    }

    pub fn try_pop(&self) -> Option<T> {
        self.inner.lock().items.pop_front()
    }

    pub fn close(&self) {
        self.inner.lock().closed = true;
        self.changed.notify_all();
    }

    pub fn is_finished(&self) -> bool {
        let inner = self.inner.lock();
        inner.closed && inner.items.is_empty()
    }
}
