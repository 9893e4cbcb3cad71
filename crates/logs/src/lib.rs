//! Takes functions' logs from a node's files to InfluxDB, and reads them there.

mod files;
mod influx;
mod shipper;

pub use influx::Influx;
pub use shipper::Shipper;
