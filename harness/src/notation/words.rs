//! Lines as words, and words as numbers, times, bytes and names.

use std::fmt::Display;

use compact_str::CompactString;
use roce_spec::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};

use super::{ScriptError, closest};

pub(super) type Parsed<T> = Result<T, ScriptError>;

const MAX_TIME: Nanos = 60 * SECOND;

/// A word in lower case, and where it stands.
#[derive(Clone, Debug)]
pub(super) struct Word {
    /// Words are short, and the fuzzer parses millions, so they stay off the heap.
    pub text: CompactString,
    pub line: usize,
    pub column: usize,
}

/// Splits a line at white space, up to its comment. `>`, `<`, `<?` and `|` need no space around them.
pub(super) fn split(text: &str, line: usize) -> Vec<Word> {
    let code = text.split_once('#').map_or(text, |(code, _)| code);
    let is_alone = |letter| matches!(letter, '>' | '<' | '|');
    let mut words = Vec::with_capacity(8);
    let mut letters = code.char_indices().zip(1..).peekable();
    while let Some(((start, first), column)) = letters.next() {
        if first.is_whitespace() {
            continue;
        }
        if first == '<' && code[start + 1..].trim_start().starts_with('?') {
            letters.find(|((_, letter), _)| *letter == '?');
            words.push(Word { text: "<?".into(), line, column });
            continue;
        }
        let goes_on = |letter: char| !is_alone(first) && !is_alone(letter) && !letter.is_whitespace();
        while letters.next_if(|((_, letter), _)| goes_on(*letter)).is_some() {}
        let mut text = CompactString::new(&code[start..letters.peek().map_or(code.len(), |((end, _), _)| *end)]);
        text.make_ascii_lowercase();
        words.push(Word { text, line, column });
    }
    words
}

pub(super) fn join(words: &[Word]) -> String {
    words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ")
}

impl Word {
    pub fn error(&self, message: impl Display) -> ScriptError {
        ScriptError { line: self.line, column: self.column, message: message.to_string() }
    }

    /// The word as an error quotes it: short, and safe for a terminal.
    pub fn quoted(&self) -> String {
        let shown: String = self.text.chars().take(60).flat_map(char::escape_debug).collect();
        format!("`{shown}`")
    }

    /// The error for a word that is none of `known`.
    pub fn unknown<S: AsRef<str>>(&self, what: &str, known: impl IntoIterator<Item = S>) -> ScriptError {
        let known: Vec<S> = known.into_iter().collect();
        let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        let hint = match closest(&self.text, &known) {
            Some(near) => format!("; did you mean `{near}`?"),
            None if (1..=12).contains(&known.len()) => format!("; there is {}", known.join(", ")),
            None => String::new(),
        };
        self.error(format!("unknown {what} {}{hint}", self.quoted()))
    }

    /// The bytes `range` of the word, which must fall on character boundaries.
    pub fn part(&self, range: std::ops::Range<usize>) -> Self {
        let column = self.column + self.text[..range.start].chars().count();
        Self { text: self.text[range].into(), line: self.line, column }
    }

    pub fn after(&self, start: usize) -> Self {
        self.part(start..self.text.len())
    }

    /// The option that the word names.
    pub fn choice<T: Copy>(&self, what: &str, options: &[(&str, T)]) -> Parsed<T> {
        let found = options.iter().find(|(name, _)| *name == self.text);
        found.map(|(_, value)| *value).ok_or_else(|| self.unknown(what, options.iter().map(|(name, _)| name)))
    }

    /// The value among `all` that the word names, as the control protocol spells it.
    pub fn named<T: serde::Serialize>(&self, what: &str, all: impl IntoIterator<Item = T> + Clone) -> Parsed<T> {
        let found = all.clone().into_iter().find(|value| super::word(value) == self.text);
        found.ok_or_else(|| self.unknown(what, all.into_iter().map(|value| super::word(&value))))
    }

    pub fn is_signed(&self) -> bool {
        self.text.starts_with(['+', '-'])
    }

    /// The value of a sum of products.
    pub fn sum(&self, mtu: u32) -> Parsed<i128> {
        evaluate(&self.text, mtu)
            .ok_or_else(|| self.error(format!("{} is not a number such as 12, 0x1f or 2*mtu+1", self.quoted())))
    }

    pub fn number(&self, mtu: u32, max: u64) -> Parsed<u64> {
        let value = self.sum(mtu)?;
        // A 64-bit operand may be written as a negative number.
        let wrapped = i64::try_from(value).ok().filter(|_| max == u64::MAX).map(i64::cast_unsigned);
        let fitting = u64::try_from(value).ok().or(wrapped).filter(|value| *value <= max);
        fitting.ok_or_else(|| self.error(format!("{value} is out of range here, which is 0 to {max}")))
    }

    pub fn time(&self) -> Parsed<Nanos> {
        let units = [("ns", 1), ("us", MICROSECOND), ("ms", MILLISECOND), ("s", SECOND)];
        let span = units.into_iter().find_map(|(name, unit)| {
            let count = self.text.strip_suffix(name)?;
            let count = count.parse().ok().or_else(|| evaluate(count, 0).map(|count| count as f64))?;
            Some((count * unit as f64).round())
        });
        match span {
            Some(span) if (0.0..=MAX_TIME as f64).contains(&span) => Ok(span as Nanos),
            Some(_) => Err(self.error("a time is from 0s to 60s")),
            None => {
                Err(self.error(format!("{} is not a time such as 50ms; the units are ns, us, ms, s", self.quoted())))
            }
        }
    }

    pub fn bytes(&self, max: usize) -> Parsed<Vec<u8>> {
        match hex::decode(self.text.strip_prefix("0x").unwrap_or(&self.text)) {
            Ok(bytes) if bytes.len() <= max => Ok(bytes),
            Ok(_) => Err(self.error(format!("at most {max} bytes fit here"))),
            Err(_) => Err(self.error(format!("{} is not bytes in hexadecimal, two digits each", self.quoted()))),
        }
    }
}

fn evaluate(mut text: &str, mtu: u32) -> Option<i128> {
    let (mut sum, mut product) = (0i128, 1i128);
    loop {
        let unsigned = text.trim_start_matches(['+', '-']);
        let negative = text[..text.len() - unsigned.len()].matches('-').count() % 2 == 1;
        let (atom, rest) = unsigned.split_at(unsigned.find(['+', '-', '*']).unwrap_or(unsigned.len()));
        let value = match atom.strip_prefix("0x") {
            Some(digits) => i128::from_str_radix(digits, 16).ok()?,
            None if atom == "mtu" => mtu.into(),
            None => atom.parse().ok()?,
        };
        product = product.checked_mul(if negative { -value } else { value })?;
        text = rest.strip_prefix('*').unwrap_or(rest);
        if !rest.starts_with('*') {
            sum = sum.checked_add(std::mem::replace(&mut product, 1))?;
        }
        if rest.is_empty() {
            return Some(sum);
        }
    }
}

/// The words of a line after its first. Each is taken once, and any left over is an error.
pub(super) struct Arguments {
    /// The line's first word, where an error about a missing word points.
    pub head: Word,
    /// What `mtu` means in numbers.
    pub mtu: u32,
    rest: Vec<Word>,
    asked: Vec<&'static str>,
}

impl Arguments {
    pub fn new(head: &Word, rest: &[Word], mtu: u32) -> Self {
        Self { head: head.clone(), mtu, rest: rest.to_vec(), asked: Vec::with_capacity(64) }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn missing(&self, what: &str) -> ScriptError {
        self.head.error(format!("{} needs {what}", self.head.quoted()))
    }

    /// The next word, if it is not a `key=value`.
    pub fn bare(&mut self) -> Option<Word> {
        self.rest.first().is_some_and(|word| !word.text.contains('=')).then(|| self.rest.remove(0))
    }

    pub fn next(&mut self, what: &str) -> Parsed<Word> {
        self.bare().ok_or_else(|| self.missing(what))
    }

    /// Takes the next word if it is `text`.
    pub fn skip(&mut self, text: &str) -> bool {
        self.rest.first().is_some_and(|word| word.text == text) && self.bare().is_some()
    }

    /// Everything that is left.
    pub fn all(&mut self) -> Vec<Word> {
        std::mem::take(&mut self.rest)
    }

    /// What follows `key=`.
    pub fn value(&mut self, key: &'static str) -> Option<Word> {
        self.ask(key)?;
        let is_it = |word: &Word| word.text.as_bytes().get(key.len()) == Some(&b'=') && word.text.starts_with(key);
        self.rest.iter().position(is_it).map(|index| self.rest.remove(index).after(key.len() + 1))
    }

    pub fn number(&mut self, key: &'static str, max: u64) -> Parsed<Option<u64>> {
        self.value(key).map(|word| word.number(self.mtu, max)).transpose()
    }

    pub fn flag(&mut self, key: &'static str) -> bool {
        let index = self.ask(key).and_then(|()| self.rest.iter().position(|word| word.text == key));
        index.map(|index| self.rest.remove(index)).is_some()
    }

    /// Notes a key for the error about a word that is left over, if any word is left.
    fn ask(&mut self, key: &'static str) -> Option<()> {
        (!self.rest.is_empty()).then(|| self.asked.push(key))
    }

    /// Complains of the first word that nothing took.
    pub fn finish(&self) -> Parsed<()> {
        let Some(word) = self.rest.first() else { return Ok(()) };
        let key = word.part(0..word.text.find('=').unwrap_or(word.text.len()));
        Err(match self.asked.contains(&key.text.as_str()) {
            true if key.text == word.text => key.error(format!("{} needs a value, or is given twice", key.quoted())),
            true => key.error(format!("{} is given twice, or takes no value", key.quoted())),
            false if self.asked.iter().all(|key| *key == "qp") => word.error(format!("unexpected {}", word.quoted())),
            false => {
                let mut known = self.asked.clone();
                known.dedup();
                key.unknown("field", known)
            }
        })
    }
}
