//! A request's body: held while it is small or has to be looked at, so that it can be sent again.

use std::task::{Context, Poll, ready};

use bytes::Bytes;

use crate::body::{Data, Demand, Fault, Frame, Source};
use crate::decision::REPLAY_LIMIT;
use crate::message::{Body, Refusal};
use crate::net::Buffer;

pub(super) struct RequestBody {
    stated: Body,
    /// What has been read, while [`Self::is_whole`].
    held: Content,
    is_whole: bool,
    /// Bytes read so far, and the most that are allowed.
    size: u64,
    pub limit: u64,
    /// The client waits for `100 Continue`.
    pub owes_continue: bool,
}

enum Content {
    Growing(Buffer),
    /// It is complete, and too large to copy for each attempt.
    Shared(Bytes),
}

impl RequestBody {
    pub fn new(stated: Body, expects_continue: bool) -> Self {
        let owes_continue = expects_continue && !stated.is_empty();
        Self {
            stated,
            held: Content::Growing(Buffer::default()),
            is_whole: true,
            size: 0,
            limit: u64::MAX,
            owes_continue,
        }
    }

    pub fn held(&self) -> &[u8] {
        match &self.held {
            Content::Growing(buffer) => buffer,
            Content::Shared(bytes) => bytes,
        }
    }

    pub fn is_unsized(&self) -> bool {
        self.stated == Body::Unsized
    }

    /// The least that it will come to.
    pub fn least_size(&self) -> u64 {
        if let Body::Length(length) = self.stated { length } else { self.size }
    }

    /// All that has been read is still at hand.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn is_replayable(&self) -> bool {
        self.is_whole && self.least_size() <= REPLAY_LIMIT
    }

    /// Reads until it holds `most` bytes or more, or all.
    pub fn poll_hold(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut impl Source,
        most: u64,
    ) -> Poll<Result<(), Fault>> {
        while !client.is_end() && self.size < most {
            let most = (most - self.size).min(Buffer::READ as u64) as usize;
            let data = ready!(self.poll_data(cx, client, Demand { most, takes_pipes: false }))?;
            match (data, &mut self.held) {
                (Some(Data::Buffer(first)), Content::Growing(held))
                    if held.is_empty() && client.is_end() =>
                {
                    *held = first
                }
                (Some(data), Content::Growing(held)) => held.extend(data.bytes()),
                _ => {}
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Call it only once the body is complete.
    pub fn share(&mut self) -> Bytes {
        let bytes = match &mut self.held {
            Content::Growing(buffer) => std::mem::take(buffer).into_bytes(),
            Content::Shared(bytes) => return bytes.clone(),
        };
        self.held = Content::Shared(bytes.clone());
        bytes
    }

    /// What is held, for the start of an attempt.
    pub fn replay(&self) -> Option<Data> {
        match &self.held {
            Content::Growing(buffer) => {
                (!buffer.is_empty()).then(|| Data::Buffer(Buffer::of(buffer)))
            }
            Content::Shared(bytes) => Some(Data::Shared(bytes.clone())),
        }
    }

    /// It will not be sent again.
    pub fn let_go(&mut self) {
        (self.is_whole, self.held) = (false, Content::Growing(Buffer::default()));
    }

    /// What follows the part that is held.
    pub fn rest<'a, S: Source>(&'a mut self, client: &'a mut S) -> Rest<'a, S> {
        Rest { body: self, client }
    }

    /// Trailers are dropped: servers that merge them would let a client set headers that only the
    /// router or an authentication service may.
    fn poll_data(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut impl Source,
        demand: Demand,
    ) -> Poll<Result<Option<Data>, Fault>> {
        let Some(Frame::Data(data)) = ready!(client.poll_frame(cx, demand))? else {
            return Poll::Ready(Ok(None));
        };
        self.size += data.len() as u64;
        Poll::Ready(if self.size > self.limit { Err(Fault::TooLarge) } else { Ok(Some(data)) })
    }
}

pub(super) struct Rest<'a, S> {
    body: &'a mut RequestBody,
    client: &'a mut S,
}

impl<S: Source> Source for Rest<'_, S> {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        demand: Demand,
    ) -> Poll<Result<Option<Frame>, Fault>> {
        let demand =
            Demand { takes_pipes: demand.takes_pipes && !self.body.is_replayable(), ..demand };
        let data = ready!(self.body.poll_data(cx, self.client, demand))?;
        match (&data, self.body.is_replayable(), &mut self.body.held) {
            (None, ..) => {}
            (Some(data), true, Content::Growing(held)) => held.extend(data.bytes()),
            (Some(_), ..) => self.body.let_go(),
        }
        Poll::Ready(Ok(data.map(Frame::Data)))
    }

    fn is_end(&self) -> bool {
        self.client.is_end()
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Malformed => Self::Framing("the chunked body is malformed"),
            Fault::TooLarge => Self::BodyTooLarge,
            Fault::Source | Fault::Sink => Self::ClientLeft,
        }
    }
}
