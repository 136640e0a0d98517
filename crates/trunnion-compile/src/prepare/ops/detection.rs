//! The operators of object detectors.

use super::indexing::Indices;
use super::*;

pub fn roi_align<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let x = n.floats(0)?;
    let [batch, channels, height, width] = x.dimensions()?;
    let regions = n.like(1, &x)?;
    let element = x.element.widened();
    let images = Indices::check_non_negative(n, 2, n.input(2)?, batch)?;
    let [count] = n.input(2)?.dimensions()?;
    b.require_shape(&regions.shape, &[count, b.index(4)], "rois")?;
    b.require((height * width).gt(0), "the input has an empty spatial dimension")?;
    let bins = [n.positive("output_height", Some(1))?, n.positive("output_width", Some(1))?];
    let ratio = n.int("sampling_ratio", 0)?;
    let scale = n.float("spatial_scale", 1.0)?;
    let takes_max = n.choice("mode", &["avg", "max"])? == "max";
    let is_centered = n.opset >= 16
        && n.choice("coordinate_transformation_mode", &["half_pixel", "output_half_pixel"])?
            == "half_pixel";
    let shape = [count, channels, b.index(bins[0]), b.index(bins[1])];
    b.require_valid_shape(&shape)?;
    Ok(b.generate(x.element, &shape, |index| {
        // For each axis: the bin's start, its size, and its number of samples.
        let axes = [0, 1].map(|axis| {
            let corner = |at: i64| {
                regions.at(&[index[0], b.index(at - axis as i64)]) * scale
                    - if is_centered { 0.5 } else { 0.0 }
            };
            let extent = corner(3) - corner(1);
            let bin = if is_centered { extent } else { extent.max(1) } / bins[axis];
            let samples =
                if ratio > 0 { b.index(ratio) } else { bin.ceil().clamp(0, 1 << 15).to_index() };
            (corner(1) + bin * index[2 + axis], bin, samples)
        });
        let samples = axes.map(|(_, _, samples)| samples);
        let initial = b.float(element, if takes_max { f64::NEG_INFINITY } else { 0.0 });
        let [result] = b.fold_over(&samples, [initial], |sample, [so_far]| {
            let mut is_inside = b.boolean(true);
            let [rows, columns] = [(0, height), (1, width)].map(|(axis, size)| {
                let (start, bin, samples) = axes[axis];
                let coordinate = start + (start.like(sample[axis]) + 0.5) * bin / samples;
                is_inside = is_inside & coordinate.ge(-1) & coordinate.le(size);
                let coordinate = coordinate.clamp(0, size - 1);
                let low = coordinate.floor().to_index();
                let fraction = coordinate - coordinate.floor();
                [(low, -fraction + 1), (low + 1, fraction)]
            });
            // ONNX's `max` mode takes the greatest weighted corner, not the greatest interpolated
            // value.
            let combiner = if takes_max { Combiner::Max } else { Combiner::Sum };
            let corners = rows.iter().flat_map(|row| columns.map(|column| (row, column)));
            let terms = corners.map(|(row, column)| {
                row.1
                    * column.1
                    * x.at_clamped(&[images.at(&index[..1]), index[1], row.0, column.0])
            });
            let value = terms.fold(initial, |value, term| combiner.apply(value, term));
            [combiner.apply(so_far, is_inside.select(value, 0))]
        });
        let count = b.product(&samples);
        count.eq(0).select(b.zero(element), if takes_max { result } else { result / count })
    }))
}

/// Each iteration selects the best remaining box of every image and class, and suppresses the boxes
/// that overlap the selected box.
pub fn non_max_suppression<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let boxes = n.floats(0)?;
    let scores = n.floats(1)?;
    let [batch, classes, count] = scores.dimensions()?;
    b.require_shape(&boxes.shape, &[batch, count, b.index(4)], "boxes")?;
    let limit = n.optional(2)?.map_or(Ok(b.index(0)), |limit| limit.read_one())?.clamp(0, count);
    let max_overlap = n
        .optional(3)?
        .map_or_else(|| Ok(b.fill(&[], b.zero(Element::F32))), |overlap| overlap.scalar())?;
    b.check_all(&max_overlap, |x| x.ge(0) & x.le(1), "iou_threshold must be from 0 to 1")?;
    let candidates = match n.optional(4)? {
        Some(least) => {
            b.map(Element::Bool, [&scores, &least.scalar()?], |[score, least]| score.gt(least))?
        }
        None => b.fill(&scores.shape, b.boolean(true)),
    };
    let has_centers = n.flag("center_point_box", false)?;
    let extents = |image, at| {
        [0, 1].map(|axis| {
            let [first, second] =
                [axis, axis + 2].map(|part| boxes.at(&[image, at, b.index(part)]).widened());
            if has_centers {
                [first - second / 2, first + second / 2]
            } else {
                [first.min(second), first.max(second)]
            }
        })
    };
    let area = |extents: [[Scalar<'a>; 2]; 2]| {
        (extents[0][1] - extents[0][0]).max(0) * (extents[1][1] - extents[1][0]).max(0)
    };

    let zero = b.index(0);
    let none = b.integer(Element::I64, -1);
    let initial = [candidates, b.fill(&[batch, classes, limit], none)];
    let results = b.repeat(limit.gt(0), &initial, |round, carried| {
        let remaining = &carried[0];
        let ranked = b.map(scores.element, [&scores, remaining], |[score, remains]| {
            remains.select(
                score
                    .is_nan()
                    .select(score.like(f64::NEG_INFINITY), score)
                    .max(-score.element.float_max()),
                f64::NEG_INFINITY,
            )
        })?;
        let best = reduction::position_of(&ranked, 2, Combiner::Max, false)?;
        let chosen = b.map_indexed(Element::I64, [&best], |i, [best]| {
            remaining.at(&[i[0], i[1], best]).select(best, none)
        })?;
        let remaining =
            b.map_indexed(Element::Bool, [remaining, &best], |i, [remains, best]| {
                let own = extents(i[0], i[2]);
                let other = extents(i[0], best);
                let shared = area([0, 1].map(|axis| {
                    [own[axis][0].max(other[axis][0]), own[axis][1].min(other[axis][1])]
                }));
                let overlaps = shared.gt(0)
                    & (shared / (area(own) + area(other) - shared)).gt(max_overlap.at(&[]));
                remains & best.ne(i[2]) & !overlaps
            })?;
        let selected = carried[1].with_slice(&[zero, zero, round], &chosen);
        let continues =
            remaining.reduce_all(Combiner::Max).read_one()?.ne(0) & (round + 1).lt(limit);
        Ok((continues, vec![remaining, selected]))
    })?;
    let selected = results[1].flatten();
    let positions = sorting::true_positions(&selected.map(Element::Bool, |at| at.ge(0)))?;
    Ok(b.generate(Element::I64, &[positions.shape[0], b.index(3)], |index| {
        let position = positions.at(&index[..1]).to_index();
        let origin = b.unravel(position, &results[1].shape);
        index[1].choose(&[origin[0], origin[1], selected.at(&[position]).to_index()])
    }))
}
