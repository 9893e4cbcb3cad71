//! Request ids.

use smallvec::SmallVec;

pub(crate) struct RequestId(SmallVec<[u8; 64]>);

impl RequestId {
    /// The client's, if it is 1 to 192 visible characters; else a new UUID.
    pub fn of(given: Option<&[u8]>) -> Self {
        match given {
            Some(id) if (1..=192).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic) => {
                Self(SmallVec::from_slice(id))
            }
            _ => {
                let (id, mut text) =
                    (uuid::Builder::from_random_bytes(random()).into_uuid(), [0; 64]);
                let length = id.hyphenated().encode_lower(&mut text).len();
                Self(SmallVec::from_buf_and_len(text, length))
            }
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

/// An id needs to be unique, not secret. Two generators, each seeded by the system, make a
/// repeat across routers as unlikely as with a real UUID, without a system call.
pub(crate) fn random() -> [u8; 16] {
    thread_local! {
        static GENERATORS: std::cell::RefCell<[fastrand::Rng; 2]> = {
            let (first, second) = uuid::Uuid::new_v4().as_u64_pair();
            [first, second].map(fastrand::Rng::with_seed).into()
        };
    }
    GENERATORS.with_borrow_mut(|[high, low]| {
        (u128::from(high.u64(..)) << 64 | u128::from(low.u64(..))).to_le_bytes()
    })
}
