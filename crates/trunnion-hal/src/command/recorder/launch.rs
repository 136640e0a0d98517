//! Records users' kernels.

use smallvec::{SmallVec, smallvec};

use super::{Access, Recorder};
use crate::backend::{Command, Dispatch, Grid, LaunchConfig, Parameter, ParameterKind};
use crate::command::argument::{ArgValue, check_types};
use crate::command::program::Launch;
use crate::internal::DescribeDevice;
use crate::{Argument, Kernel, Result, ensure};

impl Access {
    fn of(parameter: &Parameter) -> Self {
        match parameter.kind {
            ParameterKind::Buffer { alignment, is_written } => {
                Self { alignment, writes: is_written }
            }
            _ => Self::READ,
        }
    }
}

/// The buffers and the values, each in their own order, in the places that take them. There is no
/// such list if there are too many or too few of either.
fn in_order_of<'a>(
    parameters: &[Parameter],
    arguments: &[Argument<'a>],
) -> Option<Vec<Argument<'a>>> {
    let is_value = |argument: &&Argument<'_>| matches!(argument.0, ArgValue::Value(..));
    let mut values = arguments.iter().filter(is_value);
    let mut buffers = arguments.iter().filter(|argument| !is_value(argument));
    let next = |parameter: &Parameter| match parameter.kind {
        ParameterKind::Buffer { .. } => buffers.next().cloned(),
        _ => values.next().cloned(),
    };
    parameters
        .iter()
        .map(next)
        .collect::<Option<_>>()
        .filter(|_| parameters.len() == arguments.len())
}

impl Recorder {
    /// Runs a grid of workgroups of a kernel of your own, with `arguments` that
    /// [`args!`](crate::args) lists. They are checked against all that the kernel's image says of
    /// its parameters. Values are copied now.
    ///
    /// # Safety
    ///
    /// In every submission, whichever buffers it binds and whatever they hold, the kernel must stay
    /// inside the extents of its buffers, find them aligned as it assumes, write no read-only one,
    /// and race neither with itself nor with a command that no barrier separates it from.
    pub unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        grid: [u32; 3],
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        kernel.checked(|interface| {
            let sorted = (kernel.info().has_separate_buffer_order)
                .then(|| in_order_of(&interface.parameters, arguments))
                .flatten();
            let arguments = sorted.as_deref().unwrap_or(arguments);
            let shape = self.check_launch(kernel, grid, &interface.parameters, arguments).map_err(
                |error| match sorted {
                    Some(_) => error.context("with its arguments in the shader's order"),
                    None => error,
                },
            )?;
            if grid.contains(&0) {
                return Ok(());
            }
            let mut bindings = SmallVec::new();
            let keep = |(parameter, argument): (&Parameter, &Argument<'_>)| match &argument.0 {
                ArgValue::Buffer(binding) => {
                    bindings.push(self.bind(*binding, Access::of(parameter)));
                    None
                }
                ArgValue::Null => Some(smallvec![0; Parameter::ADDRESS_LEN]),
                ArgValue::Value(value, _) => Some(value.clone()),
            };
            let values = interface.parameters.iter().zip(arguments).map(keep).collect();
            let code = self.keep_code(kernel);
            self.push(Command::Dispatch(Dispatch {
                code,
                launch: Some(Box::new(Launch { shape, values })),
                ordinal: kernel.ordinal(),
                grid: Grid::Fixed(grid),
                constants: SmallVec::new(),
                bindings,
            }));
            Ok(())
        })
    }

    fn check_launch(
        &self,
        kernel: &Kernel,
        grid: [u32; 3],
        parameters: &[Parameter],
        arguments: &[Argument<'_>],
    ) -> Result<LaunchConfig> {
        self.engine.check_owns("kernel", &kernel.executable.engine)?;
        check_types(parameters, arguments)?;
        for (index, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
            if let ArgValue::Buffer(binding) = argument.0 {
                self.check(binding, Access::of(parameter))
                    .map_err(|error| error.context(format_args!("argument {index}")))?;
            }
        }
        let shape = kernel.launch_config()?;
        self.engine.backend.info().check_grid(grid)?;
        if shape.is_cooperative {
            let limit = kernel.occupancy_with(&shape)?;
            ensure!(
                grid.iter().map(|&count| u128::from(count)).product::<u128>() <= limit.into(),
                InvalidArgument,
                "a cooperative grid of {grid:?} workgroups is past the {limit} that can run at once"
            );
        }
        Ok(shape)
    }
}
