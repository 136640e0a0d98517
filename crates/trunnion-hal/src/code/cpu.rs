//! Rust functions as kernels.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};
use std::{fmt, ptr, slice};

use bytemuck::Pod;

use super::interface::{Parameter, ParameterKind};
use crate::backend::{Address, Dispatch, KernelArg};
use crate::command::argument::kind_of;
use sealed::{Argument, Function};

/// A Rust function as a kernel for the CPU.
///
/// The function is called once for each workgroup, on any thread, and does the work of all that
/// workgroup's threads. It takes a [`&Workgroup`](Workgroup), then up to 16 [`CpuArgument`]s. If it
/// panics, the device is lost, as a GPU is when a kernel faults. It must not use the device.
#[derive(Clone)]
pub struct CpuKernel {
    name: String,
    parameters: Vec<Parameter>,
    run: Arc<Erased>,
}

type Erased = dyn Fn(&Dispatch, &[Address], &mut Workgroup<'_>, u64) + Send + Sync;

impl CpuKernel {
    /// Gives a function the name that [`Executable::kernel`](crate::Executable::kernel) finds.
    pub fn new<F: CpuFunction<Signature>, Signature>(name: &str, function: F) -> Self {
        let run = move |dispatch: &Dispatch, table: &[Address], first: &mut Workgroup, count| {
            // SAFETY: only `Self::run` calls this, and its caller's promise is the same.
            unsafe { function.run(dispatch, table, first, count) }
        };
        Self { name: name.into(), parameters: F::parameters(), run: Arc::new(run) }
    }
}

/// What a driver does with a [`CpuKernel`].
#[doc(hidden)]
pub trait RunKernel {
    /// Its name and its parameters.
    fn declaration(&self) -> (&str, &[Parameter]);

    /// Runs `count` workgroups from `first` on, where x varies fastest.
    ///
    /// # Safety
    ///
    /// The dispatch is of this kernel, and with this table its buffers are the host's memory, which
    /// nothing else uses in a way that races with the kernel.
    unsafe fn run(&self, of: &Dispatch, table: &[Address], first: &mut Workgroup, count: u64);
}

impl RunKernel for CpuKernel {
    fn declaration(&self) -> (&str, &[Parameter]) {
        (&self.name, &self.parameters)
    }

    unsafe fn run(&self, of: &Dispatch, table: &[Address], first: &mut Workgroup, count: u64) {
        (self.run)(of, table, first, count);
    }
}

impl fmt::Debug for CpuKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CpuKernel").field(&self.name).finish()
    }
}

/// The part of a launch that one call of a [`CpuKernel`] does.
#[derive(Debug)]
pub struct Workgroup<'a> {
    /// Its place in the grid.
    pub id: [u32; 3],
    /// How many workgroups the launch has along each axis.
    pub grid: [u32; 3],
    /// How many threads it stands for along each axis.
    pub size: [u32; 3],
    shared_memory: &'a [Cell<u8>],
}

/// The workgroup at `id`, with this shared memory.
pub fn workgroup(id: [u32; 3], grid: [u32; 3], size: [u32; 3], shared: &mut [u8]) -> Workgroup<'_> {
    Workgroup { id, grid, size, shared_memory: Cell::from_mut(shared).as_slice_of_cells() }
}

impl Workgroup<'_> {
    /// Its dynamic shared memory, whose contents are unspecified at first.
    pub fn shared_memory<T: Pod>(&self) -> &[Cell<T>] {
        // SAFETY: any bytes are a `T` and any `T` is bytes, and both views are of cells.
        unsafe { self.shared_memory.align_to() }.1
    }

    #[inline]
    fn advance(&mut self) {
        for (id, count) in self.id.iter_mut().zip(self.grid) {
            *id += 1;
            if *id < count {
                return;
            }
            *id = 0;
        }
    }
}

/// A function that can be a [`CpuKernel`]. `Signature` is inferred.
#[diagnostic::on_unimplemented(
    note = "a kernel takes `&Workgroup`, then `Pod` values, `&[T]`, `&[Cell<T>]` or `&[AtomicU32]`"
)]
pub trait CpuFunction<Signature>: Function<Signature> {}

impl<F: Function<Signature>, Signature> CpuFunction<Signature> for F {}

/// What a [`CpuKernel`] can take. `How` is inferred.
///
/// | type | argument |
/// | --- | --- |
/// | `T`, which is [`Pod`] | a value |
/// | `&[T]` | a buffer that nothing writes while the kernel runs |
/// | `&[Cell<T>]` | a buffer in which no workgroup uses an element that another writes |
/// | `&[AtomicU32]`, or with `I32`, `U64` or `I64` | a buffer whose elements workgroups share |
///
/// A slice has the extent that was recorded, and is empty for a null argument.
pub trait CpuArgument<How>: Argument<How> {}

impl<A: Argument<How>, How> CpuArgument<How> for A {}

mod sealed {
    use super::{Address, Dispatch, KernelArg, ParameterKind, Workgroup};

    pub trait Function<Signature>: Send + Sync + 'static {
        fn parameters() -> Vec<super::Parameter>;

        /// # Safety
        ///
        /// As for `CpuKernel::run`.
        unsafe fn run(&self, of: &Dispatch, table: &[Address], first: &mut Workgroup, count: u64);
    }

    pub trait Argument<How> {
        /// The same type, borrowed for one call, so that a function cannot keep it.
        type Lent<'a>: Copy;

        fn declaration() -> (ParameterKind, usize);

        /// # Safety
        ///
        /// `passed` fits the declaration, and its memory can be lent as this type.
        unsafe fn lend<'a>(passed: KernelArg<'a>, table: &[Address]) -> Self::Lent<'a>;
    }

    pub struct ByValue;
    pub struct ToRead;
    pub struct ToWrite;
}

impl<T: Pod> Argument<sealed::ByValue> for T {
    type Lent<'a> = T;

    fn declaration() -> (ParameterKind, usize) {
        (kind_of::<T>(), size_of::<T>())
    }

    unsafe fn lend(passed: KernelArg<'_>, _: &[Address]) -> T {
        match passed {
            KernelArg::Value(bytes) => bytemuck::pod_read_unaligned(bytes),
            KernelArg::Buffer(_) => T::zeroed(),
        }
    }
}

macro_rules! slice_argument {
    ($([$($generics:tt)*] $element:ty, $how:ident, $is_written:literal;)*) => {$(
        impl<$($generics)*> Argument<sealed::$how> for &[$element] {
            type Lent<'a> = &'a [$element];

            fn declaration() -> (ParameterKind, usize) {
                let alignment = align_of::<$element>();
                let kind = ParameterKind::Buffer { alignment, is_written: $is_written };
                (kind, Parameter::ADDRESS_LEN)
            }

            unsafe fn lend<'a>(passed: KernelArg<'a>, table: &[Address]) -> &'a [$element] {
                let KernelArg::Buffer(bytes) = passed else { return &[] };
                let start = ptr::with_exposed_provenance(bytes.address(table) as usize);
                match bytes.len.checked_div(size_of::<$element>()) {
                    None | Some(0) => &[],
                    // SAFETY: the bytes are valid and aligned as declared, and any make an element.
                    Some(len) => unsafe { slice::from_raw_parts(start, len) },
                }
            }
        }
    )*};
}

slice_argument! {
    [T: Pod] T, ToRead, false;
    [T: Pod] Cell<T>, ToWrite, true;
    [] AtomicU32, ToWrite, true;
    [] AtomicI32, ToWrite, true;
    [] AtomicU64, ToWrite, true;
    [] AtomicI64, ToWrite, true;
}

/// Implements `Function` for this many arguments, and for each smaller number.
macro_rules! functions {
    () => {
        functions!(@one);
    };
    ($first:ident $how:ident $($rest:ident)*) => {
        functions!(@one $first $how $($rest)*);
        functions!($($rest)*);
    };
    (@one $($type:ident $how:ident)*) => {
        // The first bound lets the types be inferred, and the second is the one that is called.
        impl<F, $($type: Argument<$how>, $how),*> Function<($(($type, $how),)*)> for F
        where
            F: Fn(&Workgroup<'_>, $($type),*) + Send + Sync + 'static,
            F: for<'a> Fn(&Workgroup<'_>, $($type::Lent<'a>),*),
        {
            fn parameters() -> Vec<Parameter> {
                let parameter = |(kind, len)| Parameter { kind, offset: 0, len };
                [$($type::declaration()),*].map(parameter).into()
            }

            #[allow(non_snake_case, unused, clippy::too_many_arguments)]
            unsafe fn run(&self, of: &Dispatch, table: &[Address], at: &mut Workgroup, count: u64) {
                fn call<$($type),*>(
                    function: impl Fn(&Workgroup<'_>, $($type),*),
                    workgroup: &Workgroup<'_>,
                    $($type: $type),*
                ) {
                    function(workgroup, $($type),*);
                }
                let mut arguments = of.arguments();
                $(
                    let Some((_, passed)) = arguments.next() else { return };
                    // SAFETY: the HAL checked it against the declaration, and the caller vouches
                    // for its memory.
                    let $type = unsafe { $type::lend(passed, table) };
                )*
                for _ in 0..count {
                    call::<$($type::Lent<'_>),*>(self, at, $($type),*);
                    at.advance();
                }
            }
        }
    };
}

functions!(
    A0 H0 A1 H1 A2 H2 A3 H3 A4 H4 A5 H5 A6 H6 A7 H7
    A8 H8 A9 H9 A10 H10 A11 H11 A12 H12 A13 H13 A14 H14 A15 H15
);
