//! The `io_parameters` module.

use std::sync::Arc;

use trunnion_formats::parameters::Contents;
use trunnion_hal::error;
use trunnion_hal::internal::import_all;
use trunnion_vm::{self as vm, FunctionTable, List, NativeResult};

use super::buffers::{is_immutable, memory_kind};
use super::queue::Order;
use super::transfer::Transfer;
use super::{HalBuffer, Host, text};
use crate::{Result, file};

/// A part of a weight, and where in a buffer it goes.
pub(crate) struct Request {
    pub(crate) name: String,
    pub(crate) parameter_offset: u64,
    buffer_offset: usize,
    pub(crate) len: usize,
}

impl Request {
    fn source<'a>(&self, host: &'a Host, scope: Option<&vm::Buffer>) -> Result<&'a Contents> {
        let end = self.parameter_offset.saturating_add(self.len as u64);
        host.scopes.find(&scope.map(text).unwrap_or_default(), &self.name, end)
    }
}

/// Reads the three tables that every function takes: each name's offset and length, the names, and
/// each request's numbers.
pub(crate) fn requests(
    keys: &vm::Buffer,
    names: &vm::Buffer,
    spans: &vm::Buffer,
) -> Result<Vec<Request>> {
    let keys: Vec<[u32; 2]> = bytemuck::pod_collect_to_vec(&keys.read());
    let spans: Vec<[u64; 3]> = bytemuck::pod_collect_to_vec(&spans.read());
    let names = names.read();
    let request = |(index, [parameter_offset, buffer_offset, len]): (usize, [u64; 3])| {
        let [start, name_len] = keys.get(index)?.map(|number| number as usize);
        let name = String::from_utf8_lossy(names.get(start..start + name_len)?).into_owned();
        Some(Request {
            name,
            parameter_offset,
            buffer_offset: buffer_offset as usize,
            len: len as usize,
        })
    };
    let requests: Option<_> = spans.into_iter().enumerate().map(request).collect();
    requests.ok_or_else(|| error!(InvalidData, "the module's table of weights is damaged"))
}

type Tables<'a> = (&'a vm::Buffer, &'a vm::Buffer, &'a vm::Buffer);

pub(super) fn table(host: &Arc<Host>) -> FunctionTable<Host> {
    let mut table = FunctionTable::new("io_parameters", 0, host.clone());
    table.define("load", load).define("gather", gather).define("scatter", scatter);
    table
}

/// Gives each weight a buffer of its own. Nothing else can use those yet, so nothing is waited for.
fn load(
    host: &Host,
    order: Order<'_>,
    scope: Option<&vm::Buffer>,
    (_affinity, memory_types, usage): (u64, u32, u32),
    (keys, names, spans): Tables<'_>,
) -> NativeResult<Arc<List>> {
    // Weights are gathered first, as many go to a device faster together than in turn.
    let (mut constants, mut transfers, mut made) = (Vec::new(), Vec::new(), Vec::new());
    for request in requests(keys, names, spans)? {
        let Request { parameter_offset: source_offset, buffer_offset, len, .. } = request;
        made.push(match request.source(host, scope)? {
            Contents::Data(data) if is_immutable(usage) && buffer_offset == 0 => {
                let start = source_offset as usize;
                constants.push(data.slice(start..start + len));
                None
            }
            source => {
                let whole_len = buffer_offset.saturating_add(len);
                let buffer = order.device.allocate(memory_kind(memory_types), whole_len)?;
                let target = buffer.slice(buffer_offset, len)?;
                transfers.push(Transfer { source, source_offset, target });
                Some(buffer)
            }
        });
    }
    Transfer::write_now(host, &transfers)?;
    let mut imported =
        import_all(&order.device.0, &constants, file::copy, |it| host.note_loaded(it))?.into_iter();
    let buffers = List::new(vm::ElementType::of::<HalBuffer>());
    for buffer in made.into_iter().filter_map(|buffer| buffer.or_else(|| imported.next())) {
        buffers.push(HalBuffer::shared(buffer))?;
    }
    order.queue().barrier()?;
    Ok(Arc::new(buffers))
}

fn gather(
    host: &Host,
    order: Order<'_>,
    scope: Option<&vm::Buffer>,
    HalBuffer(buffer): &HalBuffer,
    (keys, names, spans): Tables<'_>,
) -> NativeResult {
    let transfer = |request: Request| {
        Ok(Transfer {
            source: request.source(host, scope)?,
            source_offset: request.parameter_offset,
            target: buffer.slice(request.buffer_offset, request.len)?,
        })
    };
    let transfers: Result<Vec<_>> =
        requests(keys, names, spans)?.into_iter().map(transfer).collect();
    Ok(Transfer::queue_all(host, order, &transfers?)?)
}

fn scatter(
    _: &Host,
    _: Order<'_>,
    _: &HalBuffer,
    _: Option<&vm::Buffer>,
    _: Tables<'_>,
) -> NativeResult {
    Err(error!(
        Unsupported,
        "the module writes to its weights, whose files are opened only to be read"
    )
    .into())
}
