use std::ffi::c_void;
use std::marker::PhantomData;
use std::{fmt, ptr};

use crate::error::{call, int, long, Error, Result};
use crate::sys::{self, Handle};

const STRING: sys::Type = 25;
const SEQUENCE: sys::Type = 26;

mod sealed {
    pub trait Typed {
        const TYPE: crate::sys::Type;
    }

    pub trait Raw {
        fn raw(&self) -> *const crate::sys::fr_tensor;
    }
}

/// A type that a slice of a tensor can have. Others, such as f16, are reached through [`Tensor::convert`].
pub trait Element: sealed::Typed + Copy + Send + Sync + 'static {}

macro_rules! elements {
    ($($element:ty = $code:literal),*) => {$(
        impl sealed::Typed for $element {
            const TYPE: sys::Type = $code;
        }

        impl Element for $element {}
    )*};
}

elements!(bool = 1, i8 = 2, i16 = 3, i32 = 4, i64 = 5, u8 = 6, u16 = 7, u32 = 8, u64 = 9, f32 = 12, f64 = 13);

/// Row-major values on the host, which never change. It borrows them for `'a`, or owns them if that is `'static`.
pub struct Tensor<'a>(Handle<sys::fr_tensor>, PhantomData<&'a [u8]>);

// SAFETY: tensors may be shared, and nothing writes to this one.
unsafe impl Send for Tensor<'_> {}
// SAFETY: likewise.
unsafe impl Sync for Tensor<'_> {}

fn extents(shape: &[usize], count: usize) -> Result<Vec<i64>> {
    match shape.iter().try_fold(1usize, |product, extent| product.checked_mul(*extent)) {
        Some(product) if product == count => Ok(shape.iter().copied().map(long).collect()),
        _ => Err(Error::argument(format!("the shape {shape:?} does not hold {count} values"))),
    }
}

fn type_name(kind: sys::Type) -> Option<String> {
    // SAFETY: it takes any number, and returns a constant or null.
    unsafe { sys::text(sys::fr_type_name(kind)) }
}

/// # Safety
/// `values` stay in place and unchanged until `release` is called, or without one, for as long as the handle.
unsafe fn wrap<T: Element>(
    values: &[T],
    shape: &[usize],
    release: Option<sys::Release>,
    context: *mut c_void,
) -> Result<Handle<sys::fr_tensor>> {
    let (shape, start) = (extents(shape, values.len())?, values.as_ptr().cast_mut().cast());
    // SAFETY: the shape covers just the values, and the library writes to no input.
    unsafe {
        Handle::make(|made, error| {
            let (rank, host) = (int(shape.len()), ptr::null_mut());
            sys::fr_tensor_wrap(host, start, T::TYPE, rank, shape.as_ptr(), ptr::null(), release, context, made, error)
        })
    }
}

impl Tensor<'static> {
    pub(crate) fn owning(handle: Handle<sys::fr_tensor>) -> Self {
        Self(handle, PhantomData)
    }

    /// Takes the values over, without a copy.
    pub fn from_vec<T: Element>(values: Vec<T>, shape: &[usize]) -> Result<Self> {
        unsafe extern "C" fn release<T>(values: *mut c_void) {
            // SAFETY: it is the box below, and is released once.
            drop(unsafe { Box::from_raw(values.cast::<Vec<T>>()) });
        }
        let boxed = Box::into_raw(Box::new(values));
        // SAFETY: the box lives until it is released: by the library, or here if that refuses it.
        unsafe { wrap(&*boxed, shape, Some(release::<T>), boxed.cast()).inspect_err(|_| release::<T>(boxed.cast())) }
            .map(Self::owning)
    }

    /// Copies the strings.
    pub fn from_strings(strings: &[impl AsRef<[u8]>], shape: &[usize]) -> Result<Self> {
        let shape = extents(shape, strings.len())?;
        let parts =
            strings.iter().map(AsRef::as_ref).map(|bytes| (bytes.as_ptr().cast::<std::ffi::c_char>(), bytes.len()));
        let (starts, lengths): (Vec<_>, Vec<_>) = parts.unzip();
        // SAFETY: there is a string and a length for each element of the shape.
        unsafe {
            Handle::make(|made, error| {
                sys::fr_tensor_new_strings(
                    int(shape.len()),
                    shape.as_ptr(),
                    starts.as_ptr(),
                    lengths.as_ptr(),
                    made,
                    error,
                )
            })
        }
        .map(Self::owning)
    }

    /// ONNX's sequence, with copies of the tensors.
    pub fn sequence(items: &[&Tensor]) -> Result<Self> {
        let items = raw_inputs(items);
        // SAFETY: the handles are live.
        unsafe {
            Handle::make(|made, error| {
                sys::fr_tensor_new_container(SEQUENCE, int(items.len()), items.as_ptr(), made, error)
            })
        }
        .map(Self::owning)
    }
}

impl<'a> Tensor<'a> {
    /// Borrows the values.
    pub fn from_slice<T: Element>(values: &'a [T], shape: &[usize]) -> Result<Self> {
        // SAFETY: the lifetime holds the values. What the library keeps of an input, it copies.
        Ok(Self(unsafe { wrap(values, shape, None, ptr::null_mut()) }?, PhantomData))
    }

    fn kind(&self) -> sys::Type {
        // SAFETY: the handle is live.
        unsafe { sys::fr_tensor_type(self.0.raw()) }
    }

    fn count(&self) -> i64 {
        // SAFETY: the handle is live.
        unsafe { sys::fr_tensor_count(self.0.raw()) }
    }

    /// "f32", "i64", "string", "sequence" and so on.
    pub fn type_name(&self) -> String {
        type_name(self.kind()).unwrap_or_default()
    }

    /// The extent of each axis.
    pub fn shape(&self) -> Vec<usize> {
        // SAFETY: a tensor has as many extents as its rank.
        let shape =
            unsafe { sys::slice(sys::fr_tensor_shape(self.0.raw()), sys::fr_tensor_rank(self.0.raw()) as usize) };
        shape.iter().map(|extent| *extent as usize).collect()
    }

    fn require(&self, kind: sys::Type) -> Result<()> {
        match self.kind() == kind {
            true => Ok(()),
            false => Err(Error::argument(format!(
                "the tensor is {}, not {}",
                self.type_name(),
                type_name(kind).unwrap_or_default()
            ))),
        }
    }

    /// Its values, if they are of this type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.require(T::TYPE)?;
        // SAFETY: the handle is live.
        let (start, count) = (unsafe { sys::fr_tensor_data(self.0.raw()) }, self.count() as usize);
        // SAFETY: it is dense and on the host, and each element has at least a byte.
        let bytes = unsafe { sys::slice(start.cast::<u8>(), count) };
        // A file may hold any byte for a bool, which Rust's may not be.
        if T::TYPE == <bool as sealed::Typed>::TYPE && bytes.iter().any(|byte| *byte > 1) {
            return Err(Error::argument("the tensor holds a bool that is neither 0 nor 1"));
        }
        // SAFETY: it is dense, aligned and of this type, and lives as long as `self`.
        Ok(unsafe { sys::slice(start.cast(), count) })
    }

    /// A copy in the numeric type of this name, such as "f16". A number that an integer type cannot hold is refused.
    pub fn convert(&self, name: &str) -> Result<Tensor<'static>> {
        let kind = (1..STRING).find(|kind| type_name(*kind).as_deref() == Some(name));
        let kind = kind.ok_or_else(|| Error::argument(format!("there is no numeric type '{name}'")))?;
        // SAFETY: the handle is live.
        unsafe { Handle::make(|made, error| sys::fr_tensor_convert(self.0.raw(), kind, made, error)) }
            .map(Tensor::owning)
    }

    /// The bytes of its strings, which a model need not make UTF-8.
    pub fn strings(&self) -> Result<Vec<&[u8]>> {
        self.require(STRING)?;
        let string = |index| {
            let mut length = 0;
            // SAFETY: the index is in range, and the string lives as long as `self`.
            unsafe { sys::slice(sys::fr_tensor_string(self.0.raw(), index, &mut length).cast(), length) }
        };
        Ok((0..self.count()).map(string).collect())
    }

    /// Those of a sequence or an optional, or a map's keys and values.
    pub fn items(&self) -> Result<Vec<Tensor<'a>>> {
        // SAFETY: the handle is live.
        let item = |index| unsafe { Handle::make(|made, error| sys::fr_tensor_item(self.0.raw(), index, made, error)) };
        // SAFETY: likewise.
        let count = unsafe { sys::fr_tensor_item_count(self.0.raw()) };
        (0..count).map(|index| Ok(Tensor(item(index)?, PhantomData))).collect()
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut raw = ptr::null_mut();
        // SAFETY: the text is copied, and then freed.
        let text = unsafe {
            call(|error| sys::fr_tensor_print(self.0.raw(), &mut raw, error)).map_err(|_| fmt::Error)?;
            let text = sys::text(raw);
            sys::fr_text_free(raw);
            text
        };
        formatter.write_str(&text.unwrap_or_default())
    }
}

/// A tensor or a reference to one; or an `Option` of those, where an input may be left out.
pub trait Input: sealed::Raw {}

impl<T: sealed::Raw> Input for T {}

impl sealed::Raw for Tensor<'_> {
    fn raw(&self) -> *const sys::fr_tensor {
        self.0.raw()
    }
}

impl<T: sealed::Raw> sealed::Raw for &T {
    fn raw(&self) -> *const sys::fr_tensor {
        T::raw(self)
    }
}

impl<T: sealed::Raw> sealed::Raw for Option<T> {
    fn raw(&self) -> *const sys::fr_tensor {
        self.as_ref().map_or(ptr::null(), T::raw)
    }
}

pub(crate) fn raw_inputs(inputs: &[impl Input]) -> Vec<*const sys::fr_tensor> {
    inputs.iter().map(sealed::Raw::raw).collect()
}
