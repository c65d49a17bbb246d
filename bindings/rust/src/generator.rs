use std::any::Any;
use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::path::Path;

use crate::error::{call, int, long, Result};
use crate::options::{path_text, Options};
use crate::sys::{self, Handle};
use crate::{Plan, Tensor};

/// Sequences of tokens, called rows, with their KV caches. A call that fails leaves it valid.
pub struct Generator(Handle<sys::fr_generator>);

// SAFETY: a generator is for one thread at a time, and any one.
unsafe impl Send for Generator {}

impl Plan {
    /// A new generator, if the model is a decoder. The option `batch` gives it more rows than one.
    pub fn generator(&self, options: &Options) -> Result<Generator> {
        // SAFETY: the handle is live, and the strings outlive the call.
        let open =
            |list| unsafe { Handle::make(|made, error| sys::fr_generator_new(self.handle.raw(), list, made, error)) };
        options.with(open).map(Generator)
    }
}

/// A panic may not cross the library, so it ends every row, and goes on afterwards.
struct Listener<'a> {
    on_token: &'a mut dyn FnMut(usize, i32) -> ControlFlow<()>,
    panic: Option<Box<dyn Any + Send>>,
}

unsafe extern "C" fn tell(listener: *mut c_void, row: c_int, token: i32) -> c_int {
    // SAFETY: it is the one that `generate` passes, on this thread.
    let listener = unsafe { &mut *listener.cast::<Listener>() };
    if listener.panic.is_none() {
        match catch_unwind(AssertUnwindSafe(|| (listener.on_token)(row as usize, token))) {
            Ok(flow) => return flow.is_break().into(),
            Err(panic) => listener.panic = Some(panic),
        }
    }
    1
}

impl Generator {
    /// Adds tokens to a row, which are run when they are first needed. Past the context, it adds none.
    pub fn append(&mut self, row: usize, tokens: &[i32]) -> Result<()> {
        // SAFETY: the handle is live, and the count is the slice's.
        call(|error| unsafe {
            sys::fr_generator_append(self.0.raw(), int(row), long(tokens.len()), tokens.as_ptr(), error)
        })
    }

    /// Keeps at most the first `length` tokens of a row.
    pub fn truncate(&mut self, row: usize, length: usize) -> Result<()> {
        // SAFETY: the handle is live.
        call(|error| unsafe { sys::fr_generator_truncate(self.0.raw(), int(row), long(length), error) })
    }

    /// All of a row, both appended and generated; none if there is no such row.
    pub fn tokens(&self, row: usize) -> &[i32] {
        let mut count = 0;
        // SAFETY: they change only in calls that take `&mut self`.
        unsafe { sys::slice(sys::fr_generator_tokens(self.0.raw(), int(row), &mut count), count as usize) }
    }

    /// Of each row's next token, as f32 `[batch, vocabulary]`.
    pub fn logits(&mut self) -> Result<Tensor<'static>> {
        // SAFETY: the handle is live.
        unsafe { Handle::make(|made, error| sys::fr_generator_logits(self.0.raw(), made, error)) }.map(Tensor::owning)
    }

    /// Adds tokens to each row until it ends, and tells `on_token` each row and token. That ends the row with `Break`.
    pub fn generate(
        &mut self,
        options: &Options,
        mut on_token: impl FnMut(usize, i32) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut listener = Listener { on_token: &mut on_token, panic: None };
        let context = std::ptr::from_mut(&mut listener).cast();
        // SAFETY: the handle is live, and the listener and the strings outlive the call.
        let result = options
            .with(|list| call(|error| unsafe { sys::fr_generator_generate(self.0.raw(), list, tell, context, error) }));
        listener.panic.map_or(result, |panic| resume_unwind(panic))
    }

    /// An independent copy, which shares the plan.
    pub fn try_clone(&self) -> Result<Self> {
        // SAFETY: the handle is live, and no other thread is using it.
        unsafe { Handle::make(|made, error| sys::fr_generator_clone(self.0.raw(), made, error)) }.map(Self)
    }

    /// Saves the tokens and caches. The file appears whole or not at all.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path_text(path.as_ref())?;
        // SAFETY: the handle is live, and the path outlives the call.
        call(|error| unsafe { sys::fr_generator_save(self.0.raw(), path.as_ptr(), error) })
    }

    /// Takes what was saved for the same model and batch. A file that is refused changes nothing.
    pub fn restore(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path_text(path.as_ref())?;
        // SAFETY: the handle is live, and the path outlives the call.
        call(|error| unsafe { sys::fr_generator_restore(self.0.raw(), path.as_ptr(), error) })
    }
}
