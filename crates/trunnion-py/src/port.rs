//! Describes a function's inputs and outputs as `trunnion.Port` objects.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use trunnion::ValueType;

use crate::element;

pub fn describe<'a, 'py>(
    py: Python<'py>,
    types: &[ValueType],
    name_of: impl Fn(usize) -> Option<&'a str>,
) -> PyResult<Bound<'py, PyTuple>> {
    let class = py.import("trunnion._records")?.getattr("Port")?;
    let port = |(index, port): (usize, &ValueType)| {
        let dimension = |(axis, size): (usize, &Option<usize>)| match size {
            Some(size) => size.into_bound_py_any(py),
            None => port.dimension_name(axis).into_bound_py_any(py),
        };
        let shape = port.shape().map(|shape| {
            PyTuple::new(py, shape.iter().enumerate().map(dimension).collect::<PyResult<Vec<_>>>()?)
        });
        class.call1((name_of(index), port.element_type().map(element::name), shape.transpose()?))
    };
    PyTuple::new(py, types.iter().enumerate().map(port).collect::<PyResult<Vec<_>>>()?)
}
