//! The part of ferrule.h that this crate uses, and owners of its handles.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void, CStr};
use std::ptr::{self, NonNull};

use crate::error::{call, Result};

pub const MAX_RANK: usize = 8;
pub const MOST_BEST: usize = 20;

pub type Status = c_int;
pub type Type = c_int;
pub type Options = *const *const c_char;

#[repr(C)]
pub struct fr_error {
    pub status: Status,
    pub message: [c_char; 2044],
}

#[repr(C)]
pub struct fr_port {
    pub name: *const c_char,
    pub kind: Type,
    pub rank: c_int,
    pub shape: [i64; MAX_RANK],
    pub symbols: [*const c_char; MAX_RANK],
    pub optional: c_int,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct fr_event {
    pub request: i64,
    pub token: i32,
    pub ending: c_int,
    pub cached_tokens: i32,
    pub logprob: f32,
    pub best_count: i32,
    pub best_tokens: [i32; MOST_BEST],
    pub best_logprobs: [f32; MOST_BEST],
}

pub trait Kind {
    const FREE: unsafe extern "C" fn(*mut Self);
}

macro_rules! handles {
    ($($name:ident: $free:ident),*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);

        extern "C" {
            fn $free(handle: *mut $name);
        }

        impl Kind for $name {
            const FREE: unsafe extern "C" fn(*mut Self) = $free;
        }
    )*};
}

handles!(
    fr_tensor: fr_tensor_free,
    fr_model: fr_model_free,
    fr_plan: fr_plan_free,
    fr_state: fr_state_free,
    fr_stream: fr_stream_free,
    fr_generator: fr_generator_free,
    fr_engine: fr_engine_free
);

/// Owns a handle. It is neither `Send` nor `Sync`: each type that holds one says what its kind allows.
pub struct Handle<T: Kind>(NonNull<T>);

impl<T: Kind> Handle<T> {
    /// # Safety
    /// `raw` is null, or a handle that nothing else frees.
    pub unsafe fn adopt(raw: *mut T) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }

    /// # Safety
    /// `make` stores such a handle if it succeeds.
    pub unsafe fn make(make: impl FnOnce(*mut *mut T, *mut fr_error) -> Status) -> Result<Self> {
        let mut raw = ptr::null_mut();
        call(|error| make(&mut raw, error))?;
        Ok(Self(NonNull::new(raw).expect("a call that succeeds stores a handle")))
    }

    pub fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T: Kind> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: it is this value's alone.
        unsafe { T::FREE(self.raw()) }
    }
}

/// # Safety
/// `text` is null or terminated.
pub unsafe fn text(text: *const c_char) -> Option<String> {
    // SAFETY: as the caller says.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// # Safety
/// As for `slice::from_raw_parts`, but that an empty slice may have any address.
pub unsafe fn slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    match count {
        0 => &[],
        // SAFETY: as the caller says.
        _ => unsafe { std::slice::from_raw_parts(start, count) },
    }
}

type Failure = *mut fr_error;
type Made<T> = *mut *mut T;
type Inputs = *const *const fr_tensor;
pub type Release = unsafe extern "C" fn(*mut c_void);
pub type OnToken = unsafe extern "C" fn(*mut c_void, c_int, i32) -> c_int;

#[rustfmt::skip]
extern "C" {
    pub fn fr_version() -> *const c_char;
    pub fn fr_type_name(kind: Type) -> *const c_char;
    pub fn fr_text_free(text: *mut c_char);
    pub fn fr_device_name(device: *const c_void) -> *const c_char;

    pub fn fr_tensor_wrap(device: *mut c_void, memory: *mut c_void, kind: Type, rank: c_int, shape: *const i64,
        strides: *const i64, release: Option<Release>, context: *mut c_void, made: Made<fr_tensor>, e: Failure) -> Status;
    pub fn fr_tensor_new_strings(rank: c_int, shape: *const i64, strings: *const *const c_char, lengths: *const usize,
        made: Made<fr_tensor>, e: Failure) -> Status;
    pub fn fr_tensor_new_container(kind: Type, count: c_int, items: Inputs, made: Made<fr_tensor>, e: Failure) -> Status;
    pub fn fr_tensor_type(tensor: *const fr_tensor) -> Type;
    pub fn fr_tensor_rank(tensor: *const fr_tensor) -> c_int;
    pub fn fr_tensor_shape(tensor: *const fr_tensor) -> *const i64;
    pub fn fr_tensor_count(tensor: *const fr_tensor) -> i64;
    pub fn fr_tensor_data(tensor: *const fr_tensor) -> *mut c_void;
    pub fn fr_tensor_convert(tensor: *const fr_tensor, kind: Type, made: Made<fr_tensor>, e: Failure) -> Status;
    pub fn fr_tensor_print(tensor: *const fr_tensor, text: Made<c_char>, e: Failure) -> Status;
    pub fn fr_tensor_string(tensor: *const fr_tensor, index: i64, length: *mut usize) -> *const c_char;
    pub fn fr_tensor_item_count(tensor: *const fr_tensor) -> c_int;
    pub fn fr_tensor_item(tensor: *const fr_tensor, index: c_int, made: Made<fr_tensor>, e: Failure) -> Status;

    pub fn fr_model_load(path: *const c_char, options: Options, made: Made<fr_model>, e: Failure) -> Status;
    pub fn fr_model_load_bytes(bytes: *const u8, size: usize, options: Options, made: Made<fr_model>, e: Failure) -> Status;
    pub fn fr_model_input(model: *const fr_model, index: c_int) -> *const fr_port;
    pub fn fr_model_output(model: *const fr_model, index: c_int) -> *const fr_port;
    pub fn fr_model_property(model: *const fr_model, name: *const c_char, made: Made<fr_tensor>, e: Failure) -> Status;
    pub fn fr_model_save(model: *const fr_model, path: *const c_char, options: Options, e: Failure) -> Status;
    pub fn fr_model_pulse(model: *const fr_model, frames: i64, options: Options, made: Made<fr_model>, e: Failure) -> Status;
    pub fn fr_model_decoder(model: *const fr_model, options: Options, made: Made<fr_model>, e: Failure) -> Status;

    pub fn fr_plan_new(model: *const fr_model, options: Options, made: Made<fr_plan>, e: Failure) -> Status;
    pub fn fr_plan_device(plan: *const fr_plan) -> *const c_void;
    pub fn fr_plan_fallback(plan: *const fr_plan) -> *const c_char;
    pub fn fr_plan_model(plan: *const fr_plan) -> *const fr_model;

    pub fn fr_state_new(plan: *const fr_plan, stream: *mut c_void, made: Made<fr_state>, e: Failure) -> Status;
    pub fn fr_state_clone(state: *mut fr_state, made: Made<fr_state>, e: Failure) -> Status;
    pub fn fr_state_run(state: *mut fr_state, input_count: c_int, inputs: Inputs, output_count: c_int,
        outputs: Made<fr_tensor>, flags: c_uint, e: Failure) -> Status;
    pub fn fr_state_cancel(state: *mut fr_state);
    pub fn fr_state_reset(state: *mut fr_state);

    pub fn fr_stream_new(plan: *const fr_plan, made: Made<fr_stream>, e: Failure) -> Status;
    pub fn fr_stream_clone(stream: *mut fr_stream, made: Made<fr_stream>, e: Failure) -> Status;
    pub fn fr_stream_push(stream: *mut fr_stream, count: c_int, inputs: Inputs, e: Failure) -> Status;
    pub fn fr_stream_flush(stream: *mut fr_stream, e: Failure) -> Status;
    pub fn fr_stream_pull(stream: *mut fr_stream, output: c_int, frames: Made<fr_tensor>, count: *mut i64, e: Failure) -> Status;
    pub fn fr_stream_reset(stream: *mut fr_stream);
    pub fn fr_stream_delay(stream: *const fr_stream, output: c_int) -> i64;

    pub fn fr_generator_new(plan: *const fr_plan, options: Options, made: Made<fr_generator>, e: Failure) -> Status;
    pub fn fr_generator_clone(generator: *const fr_generator, made: Made<fr_generator>, e: Failure) -> Status;
    pub fn fr_generator_append(generator: *mut fr_generator, row: c_int, count: i64, tokens: *const i32, e: Failure) -> Status;
    pub fn fr_generator_truncate(generator: *mut fr_generator, row: c_int, length: i64, e: Failure) -> Status;
    pub fn fr_generator_tokens(generator: *const fr_generator, row: c_int, count: *mut i64) -> *const i32;
    pub fn fr_generator_logits(generator: *mut fr_generator, made: Made<fr_tensor>, e: Failure) -> Status;
    pub fn fr_generator_generate(generator: *mut fr_generator, options: Options, on_token: OnToken, context: *mut c_void,
        e: Failure) -> Status;
    pub fn fr_generator_save(generator: *mut fr_generator, path: *const c_char, e: Failure) -> Status;
    pub fn fr_generator_restore(generator: *mut fr_generator, path: *const c_char, e: Failure) -> Status;

    pub fn fr_engine_new(plan: *const fr_plan, draft: *const fr_plan, options: Options, made: Made<fr_engine>, e: Failure) -> Status;
    pub fn fr_engine_submit(engine: *mut fr_engine, count: i64, tokens: *const i32, options: Options, request: *mut i64,
        e: Failure) -> Status;
    pub fn fr_engine_allow(engine: *mut fr_engine, request: i64, mask: *const u8, size: usize, e: Failure) -> Status;
    pub fn fr_engine_cancel(engine: *mut fr_engine, request: i64);
    pub fn fr_engine_step(engine: *mut fr_engine, e: Failure) -> Status;
    pub fn fr_engine_run(engine: *mut fr_engine, e: Failure) -> Status;
    pub fn fr_engine_stop(engine: *mut fr_engine);
    pub fn fr_engine_collect(engine: *mut fr_engine, events: *mut fr_event, room: c_int, wait: c_int) -> c_int;
    pub fn fr_engine_failure(engine: *mut fr_engine, e: Failure) -> Status;
}
