//! Estimates how much of a JetStream stream each function holds. The server counts only whole
//! streams, so once one is half full, its messages are sampled.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_nats::jetstream::stream::{LastRawMessageErrorKind, Stream};
use fissile_model::ObjectName;
use fissile_model::call::Call;

use super::{Bounds, Error, Usage, unavailable};

const SAMPLE: u64 = 32;
/// For admitting a call, and for refusing one.
const FRESH: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(200)];

/// Both include what this replica has added since.
#[derive(Default)]
pub(super) struct Survey {
    taken: Option<Instant>,
    all: Usage,
    functions: Option<HashMap<ObjectName, Usage>>,
}

impl Survey {
    /// Counts the call, if there is room for it.
    pub async fn admit(
        &mut self,
        stream: &Stream,
        bounds: Bounds,
        call: &Call,
        size: usize,
    ) -> Result<(), Error> {
        let function = call.function_name();
        let has_room = |survey: &Self| {
            let own = survey
                .functions
                .as_ref()
                .map(|all| all.get(&function).copied().unwrap_or_default());
            bounds.admit(survey.all, own.unwrap_or(survey.all), size)
        };
        let is_refused = !has_room(self);
        let is_stale = self.taken.is_none_or(|at| at.elapsed() > FRESH[usize::from(is_refused)]);
        if is_stale || (is_refused && self.functions.is_none()) {
            let state = stream.get_info().await.map_err(unavailable)?.state;
            let all = Usage { calls: state.messages as i64, bytes: state.bytes as i64 };
            let functions = match bounds.admit(all, all, size) {
                true => None,
                false => {
                    Some(sample(stream, state.first_sequence..state.last_sequence + 1, all).await?)
                }
            };
            *self = Self { taken: Some(Instant::now()), all, functions };
        }
        has_room(self).then_some(()).ok_or(Error::Full)?;
        let own = self.functions.as_mut().map(|all| all.entry(function).or_default());
        for usage in own.into_iter().chain([&mut self.all]) {
            (usage.calls, usage.bytes) = (usage.calls + 1, usage.bytes + size as i64);
        }
        Ok(())
    }
}

/// Reads messages at even steps, and shares `all` out as those are.
async fn sample(
    stream: &Stream,
    mut numbers: std::ops::Range<u64>,
    all: Usage,
) -> Result<HashMap<ObjectName, Usage>, Error> {
    let (mut found, mut seen) = (HashMap::<_, Usage>::new(), Usage::default());
    while !numbers.is_empty() && (seen.calls as u64) < SAMPLE {
        let message = match stream.get_first_raw_message_by_subject(">", numbers.start).await {
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => break,
            outcome => outcome.map_err(unavailable)?,
        };
        let rest = numbers.end.saturating_sub(message.sequence);
        let step = if all.calls as u64 <= SAMPLE { 1 } else { rest / (SAMPLE - seen.calls as u64) };
        numbers.start = message.sequence + step.max(1);
        let own = found.entry(Call::decode(&message.payload).unwrap_or_default().function_name());
        for usage in [own.or_default(), &mut seen] {
            (usage.calls, usage.bytes) =
                (usage.calls + 1, usage.bytes + message.payload.len() as i64);
        }
    }
    let scaled =
        |part: i64, of: i64, whole: i64| (part as f64 / of as f64 * whole as f64).round() as i64;
    for Usage { calls, bytes } in found.values_mut() {
        (*calls, *bytes) =
            (scaled(*calls, seen.calls, all.calls), scaled(*bytes, seen.bytes, all.bytes));
    }
    Ok(found)
}
