//! `TfIdfVectorizer`, for integer tokens.

use super::*;

pub fn tf_idf<'a>(n: &Node<'_, 'a>) -> Result<Tensor<'a>> {
    let b = n.b;
    let input = n.typed(0, Element::is_integer)?;
    let x = if input.rank() == 1 { input.unsqueeze(0) } else { input.clone() };
    let [rows, length] = x.dimensions()?;
    let pool = n.required_ints("pool_int64s")?;
    let starts = n.required_ints("ngram_counts")?;
    let columns = n.required_ints("ngram_indexes")?;
    let lengths = n.positive("min_gram_length", None)?..=n.positive("max_gram_length", None)?;
    let mode = n.choice("mode", &["TF", "IDF", "TFIDF"])?;
    let max_skip = n.int("max_skip_count", 0)?;

    // For each column of the result: where its n-gram starts in the pool, and its length.
    ensure!(
        columns.iter().all(|column| (0..1 << 24).contains(column)),
        InvalidData,
        "ngram_indexes is out of range"
    );
    let width = columns.iter().max().map_or(0, |last| last + 1);
    let mut grams = vec![[0, 0]; width as usize];
    let mut next_column = columns.iter();
    let ends = starts.iter().skip(1).copied().chain([pool.len() as i64]);
    for (size, (&start, end)) in (1..).zip(starts.iter().zip(ends)) {
        ensure!(
            0 <= start && start <= end && end <= pool.len() as i64 && (end - start) % size == 0,
            InvalidData,
            "ngram_counts does not fit the pool"
        );
        for (at, &column) in (start..end).step_by(size as usize).zip(&mut next_column) {
            ensure!(grams[column as usize][1] == 0, Unsupported, "several n-grams share a column");
            grams[column as usize] = [at, if lengths.contains(&size) { size } else { 0 }];
        }
    }
    let grams =
        b.vector(Element::I64, &b.indices(grams.as_flattened())).reshape(&b.indices(&[width, 2]));
    let pool = b.vector(Element::I64, &b.indices(pool));
    let weights = n.float_list("weights")?.map_or_else(
        || b.fill(&[b.index(width)], b.integer(Element::F32, 1)),
        |w| creation::float_vector(b, w),
    );
    b.require(weights.shape[0].ge(width), "there are fewer weights than columns")?;

    let result = b.generate(Element::F32, &[rows, b.index(width)], |index| {
        let [start, size] = [0, 1].map(|part| grams.at(&[index[1], b.index(part)]).to_index());
        // A unigram is counted once, regardless of `max_skip_count`.
        let distances = size.gt(1).select(length.min(max_skip.clamp(0, 1 << 30)) + 1, size);
        let count = b.sum_over(Element::F32, &[distances, length], |at| {
            b.fold(size, [b.boolean(true)], |k, [matches]| {
                let position = at[1] + k * (at[0] + 1);
                [matches
                    & position.lt(length)
                    & pool.at(&[start + k]).eq(x.at_clamped(&[index[0], position]))]
            })[0]
        });
        match mode {
            "TF" => count,
            "IDF" => count.min(1) * weights.at(&index[1..]),
            _ => count * weights.at(&index[1..]),
        }
    });
    Ok(if input.rank() == 1 { result.flatten() } else { result })
}
