//! What a thread keeps for its next request, so that a warm one allocates nothing.

use std::cell::RefCell;
use std::thread::LocalKey;

/// Declare it with `thread_local!`.
pub(crate) struct Spares<T> {
    kept: RefCell<Vec<T>>,
    most: usize,
}

impl<T> Spares<T> {
    pub const fn new(most: usize) -> Self {
        Self { kept: RefCell::new(Vec::new()), most }
    }

    /// The one that was used last, and so is likeliest to be in the processor's cache.
    pub fn take(own: &'static LocalKey<Self>) -> Option<T> {
        own.with(|spares| spares.kept.borrow_mut().pop())
    }

    pub fn give(own: &'static LocalKey<Self>, spare: T) {
        // It fails while the thread is ending.
        let _ = own.try_with(|Self { kept, most }| {
            let mut kept = kept.borrow_mut();
            if kept.len() < *most {
                kept.push(spare);
            }
        });
    }
}
