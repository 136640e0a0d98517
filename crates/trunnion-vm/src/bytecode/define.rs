/// Makes the type of ops, their decoder and their interpreter from one table.
///
/// A row is `opcode Name(field: Type, ...) -> Type = expression;`, with the fields in the order of
/// their encoding and the result register last. See [`Field`](super::fields::Field) and
/// [`Output`](super::fields::Output). The expression sees the machine by the name given first.
macro_rules! define_ops {
    (
        $machine:ident;
        $($opcode:literal $name:ident($($field:ident: $type:ty),*) $(-> $out:ty)? = $body:expr;)*
    ) => {
        /// An instruction, decoded and verified.
        #[derive(Clone, Copy)]
        pub(super) enum Op {
            $($name { $($field: <$type as Field>::Decoded,)* out: u16 },)*
        }

        #[cfg(test)]
        const OPCODES: &[(&str, u16)] = &[$((stringify!($name), $opcode)),*];

        #[allow(unused_parens, reason = "they make `()` of a missing result type")]
        impl Op {
            pub(super) fn decode(opcode: u16, decoder: &mut Decoder<'_>) -> Result<Self> {
                Ok(match opcode {
                    $($opcode => Self::$name {
                        $($field: <$type as Field>::decode(decoder)?,)*
                        out: decoder.output(<($($out)?) as Output>::TYPE)?,
                    },)*
                    _ => return Err(error!("{opcode:#04x} is not an opcode")),
                })
            }

            /// The register that gets the result. Calls and branches list theirs elsewhere.
            pub(super) fn output(self) -> Option<(u16, ValueType)> {
                match self {
                    $(Self::$name { out, .. } => Some(out).zip(<($($out)?) as Output>::TYPE),)*
                }
            }
        }

        #[allow(unused_parens, reason = "they make `()` of a missing result type")]
        #[allow(unreachable_code, unused_variables, reason = "some ops leave the loop")]
        #[allow(clippy::diverging_sub_expression, reason = "some ops leave the loop")]
        impl Machine<'_> {
            /// Runs until the function returns, or calls another that is bytecode.
            #[inline(always)]
            pub(crate) fn run(&mut self) -> Result<Exit> {
                let $machine = self;
                let ops = &$machine.function.ops[..];
                loop {
                    let op = &ops[$machine.pc];
                    $machine.pc += 1;
                    match *op {
                        $(Op::$name { $($field,)* out } => {
                            $(let $field = <$type as Field>::fetch($field, &$machine.registers)?;)*
                            <($($out)?) as Output>::store($body, out, &mut $machine.registers);
                        })*
                    }
                }
            }
        }
    };
}

pub(super) use define_ops;
