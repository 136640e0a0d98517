//! Validates collective operations as they are recorded.

use trunnion_formats::ElementType;

use super::{Access, Recorder};
use crate::backend::{CollectiveCommand, Command, Operand};
use crate::{Binding, Channel, Collective, Result, ensure, error};

fn is_reducible(element_type: ElementType) -> bool {
    use ElementType as T;
    let signless = [T::I8, T::I16, T::I32, T::I64];
    let signed = [T::SI8, T::SI16, T::SI32, T::SI64];
    let unsigned = [T::UI8, T::UI16, T::UI32, T::UI64];
    let floats = [T::F16, T::BF16, T::F32, T::F64];
    [signless, signed, unsigned, floats].as_flattened().contains(&element_type)
}

impl Recorder {
    /// Records an operation among the ranks of `channel`, on elements of `element_type`. The
    /// bindings must be aligned to the element's size, and may overlap. A reduction takes integers
    /// of 8 to 64 bits, of which the signless ones count as signed, or floats of 16 to 64 bits.
    ///
    /// A submission of the commands may block until the other ranks reach the operation. If the
    /// ranks disagree about the operation, or one does not reach it within the device's
    /// `collective_timeout`, the device is [lost](crate::ErrorKind::DeviceLost).
    pub fn collective<'a>(
        &mut self,
        channel: &Channel,
        operation: Collective,
        element_type: ElementType,
        source: impl Into<Binding<'a>>,
        target: impl Into<Binding<'a>>,
    ) -> Result<()> {
        let bindings = [Some(source.into()), Some(target.into())];
        self.push_collective(channel, operation, element_type, bindings)
    }

    /// Records a send of `source` to the rank `to`. The send waits for that rank's
    /// [`receive`](Self::receive), so ranks that send to each other need
    /// [`Collective::SendReceive`].
    pub fn send<'a>(
        &mut self,
        channel: &Channel,
        to: u32,
        element_type: ElementType,
        source: impl Into<Binding<'a>>,
    ) -> Result<()> {
        let operation = Collective::SendReceive { to: Some(to), from: None };
        self.push_collective(channel, operation, element_type, [Some(source.into()), None])
    }

    /// Records the receipt of a [`send`](Self::send) of equal type and length from the rank `from`.
    pub fn receive<'a>(
        &mut self,
        channel: &Channel,
        from: u32,
        element_type: ElementType,
        target: impl Into<Binding<'a>>,
    ) -> Result<()> {
        let operation = Collective::SendReceive { to: None, from: Some(from) };
        self.push_collective(channel, operation, element_type, [None, Some(target.into())])
    }

    fn push_collective(
        &mut self,
        channel: &Channel,
        operation: Collective,
        element_type: ElementType,
        bindings: [Option<Binding<'_>>; 2],
    ) -> Result<()> {
        let accesses = self
            .check_collective(channel, operation, element_type, bindings)
            .map_err(|error| error.context(operation))?;
        let [source, target] = [0, 1].map(|index| match bindings[index] {
            Some(binding) => self.bind(binding, accesses[index]),
            None => Operand { entry: None, offset: 0, len: 0 },
        });
        let channel = channel.native.clone();
        let command = CollectiveCommand { channel, operation, element_type, source, target };
        self.push(Command::Collective(Box::new(command)));
        Ok(())
    }

    /// Returns what the operation requires of its source and of its target.
    fn check_collective(
        &self,
        channel: &Channel,
        operation: Collective,
        element_type: ElementType,
        bindings: [Option<Binding<'_>>; 2],
    ) -> Result<[Access; 2]> {
        self.engine.check_owns("channel", &channel.engine)?;
        let is_supported = operation.reduction().is_none() || is_reducible(element_type);
        let width = element_type.byte_width().filter(|it| it.is_power_of_two() && is_supported);
        let width = width
            .ok_or_else(|| error!(Unsupported, "{element_type} elements are not supported"))?;
        let accesses =
            [Access::READ, self.target_access].map(|it| Access { alignment: width, ..it });
        let mut counts = [0; 2];
        for (index, name) in ["the source", "the target"].into_iter().enumerate() {
            let Some(binding) = bindings[index] else { continue };
            self.check(binding, accesses[index]).map_err(|error| error.context(name))?;
            let len = binding.len();
            ensure!(
                len.is_multiple_of(width),
                InvalidArgument,
                "{name} has {len} bytes, which is not a whole number of {element_type} elements"
            );
            counts[index] = len / width;
        }
        check_counts(channel, operation, counts)?;
        Ok(accesses)
    }
}

/// Checks the element counts of the source and the target, and the ranks that `operation` names.
fn check_counts(
    channel: &Channel,
    operation: Collective,
    [source, target]: [usize; 2],
) -> Result<()> {
    let ranks = channel.count() as usize;
    if matches!(operation, Collective::AllToAll | Collective::ReduceScatter(_)) {
        ensure!(
            source.is_multiple_of(ranks),
            InvalidArgument,
            "the source's {source} elements cannot be divided evenly among {ranks} ranks"
        );
    }
    let expected = match operation {
        Collective::AllGather => source.saturating_mul(ranks),
        Collective::AllReduce(_) | Collective::AllToAll => source,
        Collective::ReduceScatter(_) => source / ranks,
        Collective::SendReceive { to, from } => {
            for peer in [to, from].into_iter().flatten() {
                ensure!(
                    peer < channel.count(),
                    InvalidArgument,
                    "rank {peer} does not exist; the channel's rank count is {ranks}"
                );
            }
            let own = Some(channel.rank());
            ensure!(
                (to == own) == (from == own),
                InvalidArgument,
                "a rank that sends to itself must receive from itself in the same operation"
            );
            if to == own { source } else { target }
        }
    };
    ensure!(
        target == expected,
        InvalidArgument,
        "the target has {target} elements, but needs {expected} for a source of {source} elements \
         and a rank count of {ranks}"
    );
    Ok(())
}
