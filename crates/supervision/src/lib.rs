//! Instances as processes: how one is started or forked, confined, watched and ended. The executor
//! of one machine does that, and so does the fetcher in a pod that has several instances.

mod channel;
pub mod fork;
pub mod landlock;
pub mod life;
mod reaper;
pub mod spawn;
pub mod tasks;
mod tether;

pub use channel::Channel;
pub use reaper::adopt_orphans;
pub use tether::Tether;
