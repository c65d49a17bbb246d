use std::ptr;
use std::sync::{Mutex, PoisonError};

use crate::error::{call, int, long, Error, Result};
use crate::sys::{self, Handle};
use crate::{Options, Plan};

const EVENTS_AT_ONCE: usize = 256;

/// Names a request of one engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request(i64);

/// Why a request has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The token is a stop token.
    Stop,
    /// It has `max_tokens`.
    Limit,
    /// The context is full.
    Context,
    /// The logits hold NaN, or every token is masked or biased away.
    NoToken,
    /// By [`Engine::cancel`].
    Cancelled,
    /// [`Engine::failure`] has the cause.
    Failed,
}

/// A request's next token, or its end, or both.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// Whose it is.
    pub request: Request,
    /// None if the request ends without one.
    pub token: Option<i32>,
    /// Exactly a request's last event has one.
    pub ending: Option<Ending>,
    /// Of the prompt, which another request had computed.
    pub cached_tokens: usize,
    /// With the option `logprobs`, the token's under the model alone.
    pub logprob: f32,
    /// With that option, the likeliest tokens and theirs.
    pub best: Vec<(i32, f32)>,
}

impl From<&sys::fr_event> for Event {
    fn from(event: &sys::fr_event) -> Self {
        use Ending::*;
        let endings = [None, Some(Stop), Some(Limit), Some(Context), Some(NoToken), Some(Cancelled)];
        Self {
            request: Request(event.request),
            token: (event.token >= 0).then_some(event.token),
            ending: endings.get(event.ending as usize).copied().unwrap_or(Some(Failed)),
            cached_tokens: event.cached_tokens as usize,
            logprob: event.logprob,
            best: event.best_tokens.into_iter().zip(event.best_logprobs).take(event.best_count as usize).collect(),
        }
    }
}

/// Requests that share steps and a paged KV cache. One thread steps, and any may submit and collect meanwhile.
pub struct Engine {
    handle: Handle<sys::fr_engine>,
    stepping: Mutex<()>,
}

// SAFETY: an engine may move between threads.
unsafe impl Send for Engine {}
// SAFETY: the lock keeps stepping to one thread, and any may make the other calls.
unsafe impl Sync for Engine {}

impl Plan {
    /// A new engine, if the model is a decoder. `draft` is a smaller one's with the same tokens, to guess ahead.
    pub fn engine(&self, draft: Option<&Plan>, options: &Options) -> Result<Engine> {
        let draft = draft.map_or(ptr::null_mut(), |plan| plan.handle.raw());
        // SAFETY: the handles are live, and the strings outlive the call.
        let open = |list| unsafe {
            Handle::make(|made, error| sys::fr_engine_new(self.handle.raw(), draft, list, made, error))
        };
        Ok(Engine { handle: options.with(open)?, stepping: Mutex::new(()) })
    }
}

impl Engine {
    /// Queues a prompt.
    pub fn submit(&self, tokens: &[i32], options: &Options) -> Result<Request> {
        let (mut request, count) = (0, long(tokens.len()));
        options.with(|list| {
            // SAFETY: the handle is live, and the tokens and the strings are copied.
            call(|error| unsafe {
                sys::fr_engine_submit(self.handle.raw(), count, tokens.as_ptr(), list, &mut request, error)
            })
        })?;
        Ok(Request(request))
    }

    /// Says which tokens a request with the option `masked` may draw next: token t is bit t % 8 of byte t / 8.
    pub fn allow(&self, request: Request, mask: &[u8]) -> Result<()> {
        // SAFETY: the handle is live, and the size is the slice's.
        call(|error| unsafe { sys::fr_engine_allow(self.handle.raw(), request.0, mask.as_ptr(), mask.len(), error) })
    }

    /// Ends a request at the next step, unless it has ended.
    pub fn cancel(&self, request: Request) {
        // SAFETY: the handle is live.
        unsafe { sys::fr_engine_cancel(self.handle.raw(), request.0) }
    }

    fn alone(&self, work: unsafe extern "C" fn(*mut sys::fr_engine, *mut sys::fr_error) -> sys::Status) -> Result<()> {
        let _held = self.stepping.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the handle is live, and no other thread steps.
        call(|error| unsafe { work(self.handle.raw(), error) })
    }

    /// Runs one step, if any request can go on. After a failure the engine is usable.
    pub fn step(&self) -> Result<()> {
        self.alone(sys::fr_engine_step)
    }

    /// Steps, and sleeps while there is no work, until [`Engine::stop`] or the loss of the device.
    pub fn run(&self) -> Result<()> {
        self.alone(sys::fr_engine_run)
    }

    /// For good. It also ends every wait in [`Engine::collect`].
    pub fn stop(&self) {
        // SAFETY: the handle is live.
        unsafe { sys::fr_engine_stop(self.handle.raw()) }
    }

    /// Some of the oldest events. With `wait`, there are none only once the engine is stopped.
    pub fn collect(&self, wait: bool) -> Vec<Event> {
        let mut events = vec![sys::fr_event::default(); EVENTS_AT_ONCE];
        // SAFETY: the handle is live, and the room is the vector's.
        let count =
            unsafe { sys::fr_engine_collect(self.handle.raw(), events.as_mut_ptr(), int(events.len()), wait.into()) };
        events[..count as usize].iter().map(Event::from).collect()
    }

    /// Why a step last failed.
    pub fn failure(&self) -> Option<Error> {
        // SAFETY: the handle is live.
        call(|error| unsafe { sys::fr_engine_failure(self.handle.raw(), error) }).err()
    }
}
