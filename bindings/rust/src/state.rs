use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::{Arc, Weak};

use crate::error::{call, int, Result};
use crate::sys::{self, Handle};
use crate::tensor::{raw_inputs, Input, Tensor};
use crate::Plan;

struct Shared(Handle<sys::fr_state>);

// SAFETY: a state may move between threads.
unsafe impl Send for Shared {}
// SAFETY: all that a second thread can do with it is to cancel, which any thread may.
unsafe impl Sync for Shared {}

/// What one caller needs to run a plan: working memory, and the values that last between runs.
pub struct State {
    shared: Arc<Shared>,
    outputs: usize,
    one_thread: PhantomData<Cell<()>>,
}

impl Plan {
    /// A new state. Any number share the plan.
    pub fn state(&self) -> Result<State> {
        // SAFETY: the handle is live.
        let handle =
            unsafe { Handle::make(|made, error| sys::fr_state_new(self.handle.raw(), ptr::null_mut(), made, error)) }?;
        Ok(State { shared: Arc::new(Shared(handle)), outputs: self.outputs().len(), one_thread: PhantomData })
    }
}

impl State {
    fn raw(&self) -> *mut sys::fr_state {
        self.shared.0.raw()
    }

    /// Runs the plan once. There is an input for each of [`Plan::inputs`], of exactly its type.
    pub fn run(&mut self, inputs: &[impl Input]) -> Result<Vec<Tensor<'static>>> {
        let (inputs, mut outputs) = (raw_inputs(inputs), vec![ptr::null_mut(); self.outputs]);
        // SAFETY: the counts are the lists', and a run that succeeds gives a new tensor for each output.
        unsafe {
            call(|error| {
                sys::fr_state_run(
                    self.raw(),
                    int(inputs.len()),
                    inputs.as_ptr(),
                    int(self.outputs),
                    outputs.as_mut_ptr(),
                    0,
                    error,
                )
            })?;
            Ok(outputs.into_iter().filter_map(|raw| Handle::adopt(raw)).map(Tensor::owning).collect())
        }
    }

    /// The values that last between runs go back to their initial ones.
    pub fn reset(&mut self) {
        // SAFETY: the handle is live.
        unsafe { sys::fr_state_reset(self.raw()) }
    }

    /// An independent copy, with the values that last between runs.
    pub fn try_clone(&self) -> Result<Self> {
        // SAFETY: the handle is live, and no other thread is using it.
        let handle = unsafe { Handle::make(|made, error| sys::fr_state_clone(self.raw(), made, error)) }?;
        Ok(Self { shared: Arc::new(Shared(handle)), ..*self })
    }

    /// For another thread to end this state's runs with.
    pub fn canceller(&self) -> Canceller {
        Canceller(Arc::downgrade(&self.shared))
    }
}

/// Ends a state's run from another thread.
#[derive(Clone)]
pub struct Canceller(Weak<Shared>);

impl Canceller {
    /// Ends the run in progress, if there is one, with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    pub fn cancel(&self) {
        if let Some(state) = self.0.upgrade() {
            // SAFETY: the handle is live, and any thread may call this.
            unsafe { sys::fr_state_cancel(state.0.raw()) }
        }
    }
}
