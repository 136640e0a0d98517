//! Packs a constant while compiling, where that only moves the elements of embedded data.

use bytes::Bytes;

use super::buffer::Packing;
use super::graph::{Graph, NodeId, Op};
use super::index::{Atom, Index, ravel};
use super::kernel::Type;
use crate::error::error;
use crate::mlir::{Constant, ConstantData};

/// A packing in terms of the stored node that it reads.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Rearrangement {
    pub source: NodeId,
    shape: Vec<Index>,
    /// The position in the source of each packed element.
    address: Index,
    /// A packed element is zero unless each first value is below its second.
    bounds: Vec<(Index, i64)>,
}

/// A sum of one function of each coordinate, as a table for each axis.
struct Tables {
    constant: i64,
    axes: Vec<Vec<i64>>,
}

impl Tables {
    fn new(index: &Index, shape: &[i64]) -> Option<Self> {
        let axes_of = |atoms: &[Atom]| {
            Index::product(&atoms.iter().cloned().map(Index::from).collect::<Vec<_>>()).axes()
        };
        if !index.terms().all(|(atoms, _)| axes_of(atoms).is_some_and(|axes| axes.len() <= 1)) {
            return None;
        }
        let table = |(axis, &size): (usize, &i64)| {
            let own = index.filter(|atoms| axes_of(atoms).is_some_and(|axes| axes.contains(&axis)));
            (0..size).map(|position| own.evaluate(&|_| position)).collect()
        };
        Some(Self {
            constant: index.constant_term(),
            axes: shape.iter().enumerate().map(table).collect(),
        })
    }

    fn outer_sum(&self, coordinates: &[usize]) -> i64 {
        self.constant + coordinates.iter().zip(&self.axes).map(|(&i, table)| table[i]).sum::<i64>()
    }
}

impl Rearrangement {
    /// Returns `None` unless the packed node is a view of a constant with these elements.
    pub fn of(graph: &Graph, packing: &Packing, element: Type) -> Option<Self> {
        let (mut source, mut index) = graph.below_views(packing.node, &packing.index);
        if let Op::Extend { source: narrow, .. } = graph[source].op {
            (source, index) = graph.below_views(narrow, &index);
        }
        let bounds = packing
            .index
            .iter()
            .zip(&graph[packing.node].shape)
            .filter(|(i, size)| !i.is_within(size));
        let bounds =
            bounds.map(|(i, size)| Some((i.expanded(), size.known()?))).collect::<Option<_>>()?;
        let address = ravel(&index, &graph[source].shape).expanded();
        let is_plain =
            matches!(graph[source].op, Op::Constant(_)) && graph[source].element == element;
        is_plain.then(|| Self { source, shape: packing.shape.clone(), address, bounds })
    }

    /// Whether the packed elements are the first ones of the source, in order.
    pub fn is_identity(&self) -> bool {
        self.bounds.is_empty()
            && self.address == ravel(&Index::coordinates(&self.shape), &self.shape)
    }

    /// Returns the rearranged data, if the source is embedded and the address is regular enough for
    /// tables. The data is computed whenever it is read.
    pub fn apply(&self, graph: &Graph) -> Option<ConstantData> {
        let source = &graph[self.source];
        let Op::Constant(Constant::Embedded(data)) = &source.op else { return None };
        let data = data.clone();
        let shape: Vec<_> = self.shape.iter().map(Index::known).collect::<Option<_>>()?;
        let address = Tables::new(&self.address, &shape)?;
        let bounds =
            self.bounds.iter().map(|(index, end)| Some((Tables::new(index, &shape)?, *end)));
        let bounds = bounds.collect::<Option<_>>()?;
        let element_len = source.element.bytes();
        let len = (shape.iter().product::<i64>() * element_len) as usize;
        let tabulated =
            (!shape.is_empty()).then_some(TabulatedRearrangement { shape, address, bounds })?;
        Some(ConstantData::deferred(len, move |range| {
            let data = data.bytes()?;
            let packed = match element_len {
                1 => tabulated.apply::<1>(&data),
                2 => tabulated.apply::<2>(&data),
                4 => tabulated.apply::<4>(&data),
                _ => tabulated.apply::<8>(&data),
            };
            let outside = || error!(Failed, "a packed weight reads outside its source");
            Ok(packed.ok_or_else(outside)?.slice(range))
        }))
    }
}

/// A [`Rearrangement`] whose indices are tables.
struct TabulatedRearrangement {
    shape: Vec<i64>,
    address: Tables,
    bounds: Vec<(Tables, i64)>,
}

impl TabulatedRearrangement {
    fn apply<const BYTES: usize>(&self, data: &[u8]) -> Option<Bytes> {
        let Self { shape, address, bounds } = self;
        let inner = shape.iter().rposition(|&size| size > 1).unwrap_or(0);
        let (source, _) = data.as_chunks::<BYTES>();
        let mut packed = vec![[0; BYTES]; shape.iter().product::<i64>() as usize];
        let mut outer = vec![0; inner];
        for line in packed.chunks_mut(*shape.get(inner)? as usize) {
            // Each bound's index grows along the line, so the valid elements come first.
            let valid = bounds.iter().map(|(index, end)| {
                let start = index.outer_sum(&outer);
                index.axes[inner].partition_point(|offset| start + offset < *end)
            });
            let valid = valid.min().unwrap_or(line.len());
            let start = address.outer_sum(&outer);
            for (element, offset) in line[..valid].iter_mut().zip(&address.axes[inner]) {
                *element = *source.get((start + offset) as usize)?;
            }
            for (position, &size) in outer.iter_mut().zip(shape).rev() {
                *position = (*position + 1) % size as usize;
                if *position != 0 {
                    break;
                }
            }
        }
        Some(packed.into_flattened().into())
    }
}
