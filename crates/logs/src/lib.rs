//! Functions' logs: how lines become records, which records a reader wants, and where they are kept.
//! On one machine that is SQLite. In a cluster a logger takes them from each node's files to InfluxDB.
//! Both can send them on by OTLP.

mod files;
mod influx;
mod level;
mod otlp;
mod record;
mod selection;
mod shipper;
mod store;
mod traceback;

pub use influx::Influx;
pub use otlp::Otlp;
pub use record::{Assembler, Record};
pub use selection::Selection;
pub use shipper::Shipper;
pub use store::{Log, LogStore, Retention};
