//! Header fields that the router has made, and its changes to a head.

use std::ops::Range;

use super::Header;
use crate::spare::Spares;

/// Enough for what the router adds to a request with a long URL.
const CAPACITY: usize = 2048;

thread_local!(static SPARE: Spares<Vec<u8>> = const { Spares::new(1024) });

/// A list of names and values in one allocation. Each pair follows its two lengths.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(Vec<u8>);

impl Fields {
    /// For a whole head.
    pub fn with_room() -> Self {
        Self(Vec::with_capacity(CAPACITY / 2))
    }

    #[inline]
    pub fn push(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.push_with(name, |out| out.extend_from_slice(value.as_ref()));
    }

    /// The value is these parts in a row.
    #[inline]
    pub fn push_all<const N: usize>(&mut self, name: &str, parts: [&[u8]; N]) {
        self.push_with(name, |out| parts.iter().for_each(|part| out.extend_from_slice(part)));
    }

    /// `write` appends the value.
    #[inline]
    pub fn push_with(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.0.len();
        self.0.extend_from_slice(&(name.len() as u64).to_le_bytes());
        self.0.extend_from_slice(name.as_bytes());
        write(&mut self.0);
        let length = self.0.len() - start - 8 - name.len();
        self.0[start + 4..start + 8].copy_from_slice(&(length as u32).to_le_bytes());
    }

    pub fn extend(&mut self, more: &Self) {
        self.0.extend_from_slice(&more.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        pairs(&self.0)
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes()))
            .map(|(_, value)| value)
    }
}

fn pairs(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (lengths, pair) = rest.split_first_chunk()?;
        let lengths = u64::from_le_bytes(*lengths);
        let (name, after) = pair.split_at(lengths as u32 as usize);
        let value;
        (value, rest) = after.split_at((lengths >> 32) as usize);
        Some((name, value))
    })
}

impl<N: AsRef<str>, V: AsRef<[u8]>> FromIterator<(N, V)> for Fields {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut fields = Self::default();
        pairs.into_iter().for_each(|(name, value)| fields.push(name.as_ref(), value));
        fields.0.shrink_to_fit();
        fields
    }
}

/// What is taken from a head and added to it. The framing is not among them: an encoder writes its own.
pub struct Edits {
    /// A bit for each header that is left out.
    pub dropped: u128,
    pub added: Fields,
    /// The bytes of `added` that are the same for every call of a function.
    constants: Range<usize>,
}

impl Edits {
    pub fn dropping(dropped: u128) -> Self {
        let memory = Spares::take(&SPARE).unwrap_or_else(|| Vec::with_capacity(CAPACITY));
        Self { dropped, added: Fields(memory), constants: 0..0 }
    }

    pub fn add_constants(&mut self, constants: &Fields) {
        self.constants = self.added.0.len()..self.added.0.len() + constants.0.len();
        self.added.extend(constants);
    }

    /// Puts the constants in `known`, and says whether that changed it.
    pub fn update_constants(&self, known: &mut Fields) -> bool {
        let own = &self.added.0[self.constants.clone()];
        let differs = known.0 != own;
        if differs {
            own.clone_into(&mut known.0);
        }
        differs
    }

    /// Calls `each` with every name and value of the head that results.
    #[inline]
    pub fn apply<'a>(&'a self, headers: &[Header<'a>], each: impl FnMut(&'a [u8], &'a [u8])) {
        self.apply_without(headers, 0..0, each);
    }

    /// The same, but for the constants.
    #[inline]
    pub fn apply_varying<'a>(
        &'a self,
        headers: &[Header<'a>],
        each: impl FnMut(&'a [u8], &'a [u8]),
    ) {
        self.apply_without(headers, self.constants.clone(), each);
    }

    #[inline]
    fn apply_without<'a>(
        &'a self,
        headers: &[Header<'a>],
        skipped: Range<usize>,
        mut each: impl FnMut(&'a [u8], &'a [u8]),
    ) {
        let mut dropped = self.dropped;
        for header in headers {
            if dropped & 1 == 0 {
                each(header.name.as_bytes(), header.value);
            }
            dropped >>= 1;
        }
        for part in [&self.added.0[..skipped.start], &self.added.0[skipped.end..]] {
            pairs(part).for_each(|(name, value)| each(name, value));
        }
    }
}

impl Drop for Edits {
    fn drop(&mut self) {
        let mut memory = std::mem::take(&mut self.added.0);
        if memory.capacity() <= 4 * CAPACITY {
            memory.clear();
            Spares::give(&SPARE, memory);
        }
    }
}
