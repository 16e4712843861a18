//! What is wrong with a script, and where.

/// A mistake in a script. It displays as `LINE:COLUMN: message`, to follow a file name and a colon.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct ScriptError {
    /// The line, from 1.
    pub line: usize,
    /// The character in that line, from 1.
    pub column: usize,
    /// What is wrong, and what may have been meant.
    pub message: String,
}

/// The candidate that `word` is most likely a slip for, if any is near.
pub fn closest<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let word: String = word.chars().take(100).collect();
    let likeness = |candidate: &str| {
        let by_edits = strsim::normalized_damerau_levenshtein(&word, candidate);
        if word.len() > 2 && candidate.contains(&word) { 0.7 + 0.3 * by_edits } else { by_edits }
    };
    let scored = candidates.into_iter().map(|candidate| (likeness(candidate.as_ref()), candidate));
    scored.filter(|(score, _)| *score >= 0.5).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, candidate)| candidate)
}
