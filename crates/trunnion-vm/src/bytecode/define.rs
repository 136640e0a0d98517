/// Generates the `Op` enum, its decoder and the interpreter loop from one table.
///
/// A row is `opcode Name(field: Type, ...) -> Type = expression;`. The fields are listed in the
/// order of their encoding, and the result register is encoded last. See
/// [`Field`](super::fields::Field) and [`Output`](super::fields::Output). The identifier before the
/// first row is the name by which the expressions refer to the interpreter.
macro_rules! define_ops {
    (
        $state:ident;
        $($opcode:literal $name:ident($($field:ident: $type:ty),*) $(-> $out:ty)? = $body:expr;)*
    ) => {
        /// An instruction, decoded and verified.
        #[derive(Clone, Copy)]
        pub(super) enum Op {
            $($name { $($field: <$type as Field>::Decoded,)* out: u16 },)*
        }

        #[cfg(test)]
        const OPCODES: &[(&str, u16)] = &[$((stringify!($name), $opcode)),*];

        #[allow(unused_parens, reason = "the parentheses turn a missing result type into `()`")]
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

            /// The op's result register and its type. Calls and branches have none here: they write
            /// the registers listed in their `CallSite` or `Edge`.
            pub(super) fn output(self) -> Option<(u16, ValueType)> {
                match self {
                    $(Self::$name { out, .. } => Some(out).zip(<($($out)?) as Output>::TYPE),)*
                }
            }
        }

        #[allow(unused_parens, reason = "the parentheses turn a missing result type into `()`")]
        #[allow(unreachable_code, unused_variables, reason = "some ops return from the loop")]
        #[allow(clippy::diverging_sub_expression, reason = "some ops return from the loop")]
        impl Interpreter<'_> {
            /// Runs until the function returns, fails, or calls another bytecode function.
            #[inline(always)]
            pub(crate) fn run(&mut self) -> Result<Exit> {
                let $state = self;
                let ops = &$state.function.ops[..];
                loop {
                    let op = &ops[$state.pc];
                    $state.pc += 1;
                    match *op {
                        $(Op::$name { $($field,)* out } => {
                            $(let $field = <$type as Field>::fetch($field, &$state.registers)?;)*
                            <($($out)?) as Output>::store($body, out, &mut $state.registers);
                        })*
                    }
                }
            }
        }
    };
}

pub(super) use define_ops;
