use std::ptr;

use crate::error::{call, int, Result};
use crate::sys::{self, Handle};
use crate::tensor::{raw_inputs, Input, Tensor};
use crate::Plan;

/// One sequence, or a batch of them, through the plan of a pulsed model.
pub struct Stream(Handle<sys::fr_stream>);

// SAFETY: a stream is for one thread at a time, and any one.
unsafe impl Send for Stream {}

impl Plan {
    /// A new stream, if the model is pulsed.
    pub fn stream(&self) -> Result<Stream> {
        // SAFETY: the handle is live.
        unsafe { Handle::make(|made, error| sys::fr_stream_new(self.handle.raw(), made, error)) }.map(Stream)
    }
}

impl Stream {
    /// Takes any number of frames of each input, and runs each pulse that they complete.
    pub fn push(&mut self, inputs: &[impl Input]) -> Result<()> {
        let inputs = raw_inputs(inputs);
        // SAFETY: the handles are live, and the stream copies what it keeps.
        call(|error| unsafe { sys::fr_stream_push(self.0.raw(), int(inputs.len()), inputs.as_ptr(), error) })
    }

    /// Ends the sequence, and runs until every output has all its frames.
    pub fn flush(&mut self) -> Result<()> {
        // SAFETY: the handle is live.
        call(|error| unsafe { sys::fr_stream_flush(self.0.raw(), error) })
    }

    /// Takes the frames of an output that are ready, with the delay removed.
    pub fn pull(&mut self, output: usize) -> Result<Tensor<'static>> {
        // SAFETY: the handle is live. Given no tensor to fill, it makes one.
        unsafe {
            Handle::make(|made, error| sys::fr_stream_pull(self.0.raw(), int(output), made, ptr::null_mut(), error))
        }
        .map(Tensor::owning)
    }

    /// For a new sequence. Frames that wait are dropped.
    pub fn reset(&mut self) {
        // SAFETY: the handle is live.
        unsafe { sys::fr_stream_reset(self.0.raw()) }
    }

    /// By how many of its own frames an output trails the input.
    pub fn delay(&self, output: usize) -> i64 {
        // SAFETY: the handle is live.
        unsafe { sys::fr_stream_delay(self.0.raw(), int(output)) }
    }

    /// An independent copy, with the frames that wait.
    pub fn try_clone(&self) -> Result<Self> {
        // SAFETY: the handle is live, and no other thread is using it.
        unsafe { Handle::make(|made, error| sys::fr_stream_clone(self.0.raw(), made, error)) }.map(Self)
    }
}
