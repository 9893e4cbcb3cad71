//! The router's tests that need its insides. What a client can see is tested in `tests/protocol`.
#![allow(clippy::unwrap_used)]

mod admission;
mod allocation;
mod executor;
mod layers;
mod parsers;
