//! Ferrule runs neural networks on GPUs and CPUs.
//!
//! ```no_run
//! use ferrule::{Model, Options, Tensor};
//!
//! let plan = Model::load("model.onnx", &Options::new())?.prepare(&Options::new())?;
//! let x = [1.0f32; 8];
//! let outputs = plan.state()?.run(&[&Tensor::from_slice(&x, &[2, 4])?])?;
//! println!("{:?}", outputs[0].as_slice::<f32>()?);
//! # Ok::<(), ferrule::Error>(())
//! ```
//!
//! Each value keeps alive what it depends on, so they may be dropped in any order. Models, plans, tensors and engines
//! may be shared between threads. A [`State`], a [`Stream`] or a [`Generator`] may move between them, and is used
//! through `&mut`:
//!
//! ```compile_fail
//! fn share<T: Sync>() {}
//! share::<ferrule::State>();
//! ```
//!
//! A tensor cannot outlive the slice that it borrows:
//!
//! ```compile_fail
//! let tensor = ferrule::Tensor::from_slice(&vec![1.0f32], &[1]).unwrap();
//! println!("{tensor:?}");
//! ```
//!
//! [`Options`] are those that `ferrule.h` lists for each call.

mod engine;
mod error;
mod generator;
mod model;
mod options;
mod state;
mod stream;
mod sys;
mod tensor;

pub use engine::{Ending, Engine, Event, Request};
pub use error::{Error, ErrorKind, Result};
pub use generator::Generator;
pub use model::{Extent, Model, Plan, Port};
pub use options::Options;
pub use state::{Canceller, State};
pub use stream::Stream;
pub use tensor::{Element, Input, Tensor};

/// Of the C library: "MAJOR.MINOR.PATCH".
pub fn version() -> String {
    // SAFETY: it returns a constant.
    unsafe { sys::text(sys::fr_version()) }.unwrap_or_default()
}
