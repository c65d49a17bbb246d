use std::ffi::c_int;
use std::path::Path;

use crate::error::{call, long, Result};
use crate::options::{path_text, terminated, Options};
use crate::sys::{self, Handle};
use crate::Tensor;

/// Of an axis, as a model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Always this.
    Fixed(usize),
    /// It varies, and has this name or expression.
    Symbol(String),
    /// It varies.
    Unknown,
}

/// An input or output, as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the file.
    pub name: String,
    /// "f32", "i64" and so on, if the model says.
    pub type_name: Option<String>,
    /// If the model gives the rank.
    pub shape: Option<Vec<Extent>>,
    /// Whether a run may leave this input out.
    pub optional: bool,
}

type PortAt = unsafe extern "C" fn(*const sys::fr_model, c_int) -> *const sys::fr_port;

/// # Safety
/// `model` is live.
unsafe fn ports(model: *const sys::fr_model, port_at: PortAt) -> Vec<Port> {
    // SAFETY: a port and its strings last as long as the model, and past the last port there is null.
    unsafe {
        let describe = |port: &sys::fr_port| {
            let extent = |axis: usize| match usize::try_from(port.shape[axis]) {
                Ok(extent) => Extent::Fixed(extent),
                Err(_) => sys::text(port.symbols[axis]).map_or(Extent::Unknown, Extent::Symbol),
            };
            Port {
                name: sys::text(port.name).unwrap_or_default(),
                type_name: sys::text(sys::fr_type_name(port.kind)),
                shape: usize::try_from(port.rank).ok().map(|rank| (0..rank).map(extent).collect()),
                optional: port.optional != 0,
            }
        };
        (0..).map_while(|index| port_at(model, index).as_ref()).map(describe).collect()
    }
}

/// A network as its file describes it.
pub struct Model(Handle<sys::fr_model>);

// SAFETY: models may be shared freely.
unsafe impl Send for Model {}
// SAFETY: likewise.
unsafe impl Sync for Model {}

impl Model {
    /// Loads a file or folder, whose format is known by its contents.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let path = path_text(path.as_ref())?;
        // SAFETY: the strings outlive the call.
        options
            .with(|list| unsafe { Handle::make(|made, error| sys::fr_model_load(path.as_ptr(), list, made, error)) })
            .map(Self)
    }

    /// The same from a file's contents, which are copied.
    pub fn from_bytes(bytes: &[u8], options: &Options) -> Result<Self> {
        // SAFETY: the bytes and the strings outlive the call.
        let load = |list| unsafe {
            Handle::make(|made, error| sys::fr_model_load_bytes(bytes.as_ptr(), bytes.len(), list, made, error))
        };
        options.with(load).map(Self)
    }

    /// What it takes.
    pub fn inputs(&self) -> Vec<Port> {
        // SAFETY: the handle is live.
        unsafe { ports(self.0.raw(), sys::fr_model_input) }
    }

    /// What it gives.
    pub fn outputs(&self) -> Vec<Port> {
        // SAFETY: the handle is live.
        unsafe { ports(self.0.raw(), sys::fr_model_output) }
    }

    /// What the file says of itself under this name, such as a GGUF file's vocabulary.
    pub fn property(&self, name: &str) -> Result<Tensor<'static>> {
        let name = terminated(name.as_bytes())?;
        // SAFETY: the handle is live, and the name outlives the call.
        unsafe { Handle::make(|made, error| sys::fr_model_property(self.0.raw(), name.as_ptr(), made, error)) }
            .map(Tensor::owning)
    }

    /// Saves it as NNEF. The file appears whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>, options: &Options) -> Result<()> {
        let path = path_text(path.as_ref())?;
        // SAFETY: the handle is live, and the strings outlive the call.
        options.with(|list| call(|error| unsafe { sys::fr_model_save(self.0.raw(), path.as_ptr(), list, error) }))
    }

    /// The model in a form that takes so many frames a run and repeats no work, for [`Plan::stream`].
    pub fn pulse(&self, frames: usize, options: &Options) -> Result<Self> {
        // SAFETY: the handle is live, and the strings outlive the call.
        let pulse = |list| unsafe {
            Handle::make(|made, error| sys::fr_model_pulse(self.0.raw(), long(frames), list, made, error))
        };
        options.with(pulse).map(Self)
    }

    /// A language model in a form that keeps its keys and values in place, for [`Plan::generator`] and [`Plan::engine`].
    pub fn decoder(&self, options: &Options) -> Result<Self> {
        // SAFETY: the handle is live, and the strings outlive the call.
        options
            .with(|list| unsafe { Handle::make(|made, error| sys::fr_model_decoder(self.0.raw(), list, made, error)) })
            .map(Self)
    }

    /// Optimises the model, packs its weights and compiles its kernels, by default for the best device.
    pub fn prepare(&self, options: &Options) -> Result<Plan> {
        // SAFETY: the handle is live, and the strings outlive the call.
        let handle = options
            .with(|list| unsafe { Handle::make(|made, error| sys::fr_plan_new(self.0.raw(), list, made, error)) })?;
        // SAFETY: a plan's model lasts as long as it.
        let [inputs, outputs] = [sys::fr_model_input as PortAt, sys::fr_model_output]
            .map(|at| unsafe { ports(sys::fr_plan_model(handle.raw()), at) });
        Ok(Plan { handle, inputs, outputs })
    }
}

/// A model prepared for one device. It takes inputs of every shape that the model does.
pub struct Plan {
    pub(crate) handle: Handle<sys::fr_plan>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

// SAFETY: plans may be shared freely.
unsafe impl Send for Plan {}
// SAFETY: likewise.
unsafe impl Sync for Plan {}

impl Plan {
    /// What a run takes, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What a run gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Where it runs, such as "cuda:0" or "cpu".
    pub fn device(&self) -> String {
        // SAFETY: the device and its name last as long as the plan.
        unsafe { sys::text(sys::fr_device_name(sys::fr_plan_device(self.handle.raw()))) }.unwrap_or_default()
    }

    /// Why the default passed over a GPU that the machine has.
    pub fn fallback(&self) -> Option<String> {
        // SAFETY: the text lasts as long as the plan.
        unsafe { sys::text(sys::fr_plan_fallback(self.handle.raw())) }
    }
}
