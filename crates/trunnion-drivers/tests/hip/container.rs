//! Writes executables that IREE's compiler never would, around code that it did produce.

use bytes::Bytes;
use trunnion_formats::native::Executable;

use crate::rig::image_for;

#[derive(Clone)]
pub struct Container {
    pub modules: Vec<Vec<u8>>,
    pub module: u32,
    pub symbol: String,
    pub block: [u32; 3],
    pub shared_memory: u32,
    pub constants: u32,
    pub bindings: usize,
    /// The function's name in the debug information.
    pub function: Vec<u8>,
    pub source_path: Vec<u8>,
}

enum Field {
    Words(Vec<u32>),
    /// The number of elements, and their bytes.
    Vector(usize, Vec<u8>),
    Table(Vec<Field>),
    Tables(Vec<Vec<Field>>),
}

impl Container {
    /// Returns an executable with the compiler's code, after applying `change` to its fields.
    pub fn with(change: impl FnOnce(&mut Self)) -> Bytes {
        let image = image_for("hip");
        let valid = Executable::read(&image).unwrap();
        let mut container = Self {
            modules: vec![valid.modules[0].into()],
            module: 0,
            symbol: valid.exports[0].symbol.into(),
            block: [1; 3],
            shared_memory: 0,
            constants: 1,
            bindings: 1,
            function: b"step".into(),
            source_path: b"step.mlir".into(),
        };
        change(&mut container);
        container.write()
    }

    fn write(&self) -> Bytes {
        let text = |bytes: &[u8]| Field::Vector(bytes.len(), bytes.into());
        let word = |word| Field::Words(vec![word]);
        let export = vec![
            word(self.module),
            text(self.symbol.as_bytes()),
            Field::Words(self.block.into()),
            word(self.shared_memory),
            word(self.constants),
            Field::Vector(self.bindings, vec![0; 8 * self.bindings]),
            Field::Table(vec![text(&self.function)]),
            text(b"one.step"),
        ];
        let root = Field::Table(vec![
            Field::Tables(vec![export]),
            Field::Tables(self.modules.iter().map(|code| vec![text(code)]).collect()),
            Field::Tables(vec![vec![text(&self.source_path), text(b"return")]]),
        ]);
        let mut body = b"....HIP1".to_vec();
        link(&mut body, 0, root);
        [b"HIP1\0\0\0\0", &(body.len() as u64).to_le_bytes(), &[0; 48][..], &body].concat().into()
    }
}

fn push(out: &mut Vec<u8>, word: usize) -> usize {
    out.extend((word as u32).to_le_bytes());
    out.len() - 4
}

/// Appends a field, and makes the offset at `from` point to it.
fn link(out: &mut Vec<u8>, from: usize, field: Field) {
    let mut children = Vec::new();
    let start = match field {
        Field::Words(_) => unreachable!("words are stored inline in their table"),
        Field::Vector(count, bytes) => {
            let start = push(out, count);
            out.extend(bytes);
            start
        }
        Field::Tables(tables) => {
            let start = push(out, tables.len());
            children.extend(tables.into_iter().map(|table| (push(out, 0), Field::Table(table))));
            start
        }
        Field::Table(fields) => {
            let (vtable, vtable_len) = (out.len(), 4 + 2 * fields.len());
            out.resize(vtable + vtable_len, 0);
            out[vtable] = vtable_len as u8;
            let start = push(out, vtable_len);
            for (index, field) in fields.into_iter().enumerate() {
                out[vtable + 4 + 2 * index] = (out.len() - start) as u8;
                match field {
                    Field::Words(words) => out.extend(words.into_iter().flat_map(u32::to_le_bytes)),
                    child => children.push((push(out, 0), child)),
                }
            }
            start
        }
    };
    out[from..from + 4].copy_from_slice(&((start - from) as u32).to_le_bytes());
    children.into_iter().for_each(|(from, child)| link(out, from, child));
}
