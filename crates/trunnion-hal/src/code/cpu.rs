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
/// workgroup's threads. It takes a [`&Workgroup`](Workgroup), then up to 16 [`CpuArgument`]s. If
/// the function panics, the device is lost, as a GPU is when a kernel faults. The function must not
/// use the device. See [`Executable`](crate::Executable) for an example.
#[derive(Clone)]
pub struct CpuKernel {
    name: String,
    parameters: Vec<Parameter>,
    run: Arc<ErasedFunction>,
}

type ErasedFunction = dyn Fn(&Dispatch, &[Address], &mut Workgroup<'_>, u64) + Send + Sync;

impl CpuKernel {
    /// Creates a kernel that [`Executable::kernel`](crate::Executable::kernel) finds by `name`.
    pub fn new<F: CpuFunction<Signature>, Signature>(name: &str, function: F) -> Self {
        let run = move |dispatch: &Dispatch, table: &[Address], first: &mut Workgroup, count| {
            // SAFETY: only `RunKernel::run` calls this closure. Its caller guarantees that the
            // dispatch is of this kernel, and that the buffers are host memory with no racing
            // access.
            unsafe { function.run(dispatch, table, first, count) }
        };
        Self { name: name.into(), parameters: F::parameters(), run: Arc::new(run) }
    }
}

/// The methods of [`CpuKernel`] that only drivers and the HAL use.
#[doc(hidden)]
pub trait RunKernel {
    /// Returns the kernel's name and parameters.
    fn declaration(&self) -> (&str, &[Parameter]);

    /// Runs `count` consecutive workgroups, starting at `first`. The x axis varies fastest.
    ///
    /// # Safety
    ///
    /// `dispatch` must be a dispatch of this kernel. With `table`, its buffers must resolve to
    /// valid host memory, which nothing else uses in a way that races with the kernel.
    unsafe fn run(&self, dispatch: &Dispatch, table: &[Address], first: &mut Workgroup, count: u64);
}

impl RunKernel for CpuKernel {
    fn declaration(&self) -> (&str, &[Parameter]) {
        (&self.name, &self.parameters)
    }

    unsafe fn run(
        &self,
        dispatch: &Dispatch,
        table: &[Address],
        first: &mut Workgroup,
        count: u64,
    ) {
        (self.run)(dispatch, table, first, count);
    }
}

impl fmt::Debug for CpuKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CpuKernel").field(&self.name).finish()
    }
}

/// The workgroup that one call of a [`CpuKernel`] executes.
#[derive(Debug)]
pub struct Workgroup<'a> {
    /// The workgroup's coordinates in the grid.
    pub id: [u32; 3],
    /// How many workgroups the launch has along each axis.
    pub grid: [u32; 3],
    /// How many threads the workgroup has along each axis. One call does the work of all of them.
    pub size: [u32; 3],
    shared_memory: &'a [Cell<u8>],
}

/// Creates the [`Workgroup`] at `id`, with `shared` as its shared memory.
pub fn workgroup(id: [u32; 3], grid: [u32; 3], size: [u32; 3], shared: &mut [u8]) -> Workgroup<'_> {
    Workgroup { id, grid, size, shared_memory: Cell::from_mut(shared).as_slice_of_cells() }
}

impl Workgroup<'_> {
    /// Returns the workgroup's dynamic shared memory, whose initial contents are unspecified.
    pub fn shared_memory<T: Pod>(&self) -> &[Cell<T>] {
        // SAFETY: `T` is `Pod`, so it has no padding and every bit pattern is valid. Both views are
        // slices of cells, so they may alias.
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

/// A type that a [`CpuKernel`] can take as a parameter. `Mode` is inferred.
///
/// | type | argument |
/// | --- | --- |
/// | `T`, which is [`Pod`] | a value |
/// | `&[T]` | a buffer that nothing writes while the kernel runs |
/// | `&[Cell<T>]` | a buffer in which no workgroup uses an element that another writes |
/// | `&[AtomicU32]`, or with `I32`, `U64` or `I64` | a buffer whose elements workgroups share |
///
/// A slice has the extent that was recorded, and is empty for a null argument.
pub trait CpuArgument<Mode>: Argument<Mode> {}

impl<A: Argument<Mode>, Mode> CpuArgument<Mode> for A {}

mod sealed {
    use super::{Address, Dispatch, KernelArg, ParameterKind, Workgroup};

    pub trait Function<Signature>: Send + Sync + 'static {
        fn parameters() -> Vec<super::Parameter>;

        /// # Safety
        ///
        /// The conditions of `RunKernel::run` apply.
        unsafe fn run(
            &self,
            dispatch: &Dispatch,
            table: &[Address],
            first: &mut Workgroup,
            count: u64,
        );
    }

    pub trait Argument<Mode> {
        /// `Self` with a lifetime that lasts for one call, so that a kernel cannot keep the slice.
        type Borrowed<'a>: Copy;

        fn declaration() -> (ParameterKind, usize);

        /// # Safety
        ///
        /// `arg` must match [`declaration`](Self::declaration). A buffer's memory must be valid for
        /// `'a`, with no access that the aliasing rules of `Self` forbid.
        unsafe fn from_arg<'a>(arg: KernelArg<'a>, table: &[Address]) -> Self::Borrowed<'a>;
    }

    pub struct ByValue;
    pub struct ReadOnly;
    pub struct Writable;
}

impl<T: Pod> Argument<sealed::ByValue> for T {
    type Borrowed<'a> = T;

    fn declaration() -> (ParameterKind, usize) {
        (kind_of::<T>(), size_of::<T>())
    }

    unsafe fn from_arg(arg: KernelArg<'_>, _: &[Address]) -> T {
        match arg {
            KernelArg::Value(bytes) => bytemuck::pod_read_unaligned(bytes),
            KernelArg::Buffer(_) => T::zeroed(),
        }
    }
}

macro_rules! slice_argument {
    ($([$($generics:tt)*] $element:ty, $mode:ident, $is_written:literal;)*) => {$(
        impl<$($generics)*> Argument<sealed::$mode> for &[$element] {
            type Borrowed<'a> = &'a [$element];

            fn declaration() -> (ParameterKind, usize) {
                let alignment = align_of::<$element>();
                let kind = ParameterKind::Buffer { alignment, is_written: $is_written };
                (kind, Parameter::ADDRESS_LEN)
            }

            unsafe fn from_arg<'a>(arg: KernelArg<'a>, table: &[Address]) -> &'a [$element] {
                let KernelArg::Buffer(bytes) = arg else { return &[] };
                let start = ptr::with_exposed_provenance(bytes.address(table) as usize);
                match bytes.len.checked_div(size_of::<$element>()) {
                    None | Some(0) => &[],
                    // SAFETY: the caller guarantees that the bytes are valid and aligned as
                    // declared. Every bit pattern is a valid element.
                    Some(len) => unsafe { slice::from_raw_parts(start, len) },
                }
            }
        }
    )*};
}

slice_argument! {
    [T: Pod] T, ReadOnly, false;
    [T: Pod] Cell<T>, Writable, true;
    [] AtomicU32, Writable, true;
    [] AtomicI32, Writable, true;
    [] AtomicU64, Writable, true;
    [] AtomicI64, Writable, true;
}

/// Implements `Function` for this many arguments, and for each smaller number.
macro_rules! functions {
    () => {
        functions!(@one);
    };
    ($first:ident $mode:ident $($rest:ident)*) => {
        functions!(@one $first $mode $($rest)*);
        functions!($($rest)*);
    };
    (@one $($type:ident $mode:ident)*) => {
        // The first bound lets the argument types be inferred. The call uses the second.
        impl<F, $($type: Argument<$mode>, $mode),*> Function<($(($type, $mode),)*)> for F
        where
            F: Fn(&Workgroup<'_>, $($type),*) + Send + Sync + 'static,
            F: for<'a> Fn(&Workgroup<'_>, $($type::Borrowed<'a>),*),
        {
            fn parameters() -> Vec<Parameter> {
                let parameter = |(kind, len)| Parameter { kind, offset: 0, len };
                [$($type::declaration()),*].map(parameter).into()
            }

            #[allow(non_snake_case, unused, clippy::too_many_arguments)]
            unsafe fn run(
                &self,
                dispatch: &Dispatch,
                table: &[Address],
                first: &mut Workgroup,
                count: u64,
            ) {
                fn call<$($type),*>(
                    function: impl Fn(&Workgroup<'_>, $($type),*),
                    workgroup: &Workgroup<'_>,
                    $($type: $type),*
                ) {
                    function(workgroup, $($type),*);
                }
                let mut arguments = dispatch.arguments();
                $(
                    let Some((_, arg)) = arguments.next() else { return };
                    // SAFETY: the HAL checked the argument against the declaration when it was
                    // recorded, and the caller guarantees that its memory is valid and race-free.
                    let $type = unsafe { $type::from_arg(arg, table) };
                )*
                for _ in 0..count {
                    call::<$($type::Borrowed<'_>),*>(self, first, $($type),*);
                    first.advance();
                }
            }
        }
    };
}

functions!(
    A0 H0 A1 H1 A2 H2 A3 H3 A4 H4 A5 H5 A6 H6 A7 H7
    A8 H8 A9 H9 A10 H10 A11 H11 A12 H12 A13 H13 A14 H14 A15 H15
);
