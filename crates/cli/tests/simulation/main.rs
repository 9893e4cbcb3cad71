//! The executor's scheduler and the routers' admission, the real ones, on a simulated clock and
//! network. It lives here because this is the one crate that knows both.
#![allow(clippy::unwrap_used)]

mod ahead;
mod cluster;
mod deployed;
mod faults;
mod router;
mod traffic;
mod world;
