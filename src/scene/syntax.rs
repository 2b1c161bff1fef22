//! The text of a scene as a tree of values.
//!
//! It reads RON and JSON. The `ron` crate's own tree forgets the names of variants, and cannot hold one whose fields
//! come both by position and by name, as in `Conv(8, bias: false)`. That crate still decodes each literal.

use std::fmt;

use serde_json::Value as Json;

pub(super) const MAX_NESTING: usize = 32;

#[derive(Debug, Clone, Default)]
pub(super) struct Node<'a> {
    pub value: Value<'a>,
    /// From 1; 0 if it did not come from text.
    pub line: usize,
    /// As it was written, unless that was in a JSON scene.
    pub text: Option<&'a str>,
}

#[derive(Debug, Clone, Default)]
pub(super) enum Value<'a> {
    #[default]
    None,
    Bool(bool),
    Whole(i128),
    Real(f64),
    Text(String),
    List(Vec<Node<'a>>),
    /// `{"key": value}`: a struct, a map, or a variant as JSON has it.
    Map(Vec<Field<'a>>),
    /// `Name`, `Name(fields)` or `(fields)`.
    Call(Option<&'a str>, Vec<Field<'a>>),
}

#[derive(Debug, Clone)]
pub(super) struct Field<'a> {
    /// `None` if it is given by position.
    pub name: Option<String>,
    pub line: usize,
    pub node: Node<'a>,
}

/// What is wrong, and on which line; 0 until that is known.
#[derive(Debug)]
pub(super) struct Mistake {
    pub line: usize,
    pub cause: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Mistake {}

impl<'a> Node<'a> {
    /// One value.
    pub fn parse(text: &'a str) -> Result<Self, Mistake> {
        Parser::new(text)?.whole()
    }

    /// A whole scene, which is JSON if it opens with a brace. `None` if there is nothing but comments.
    pub fn parse_scene(text: &'a str) -> Result<Option<Self>, Mistake> {
        let mut parser = Parser::new(text)?;
        // RON's extensions, such as `#![enable(implicit_some)]`.
        while parser.rest.starts_with("#!") {
            parser.pass(parser.rest.find(']').map_or(2, |end| end + 1))?;
        }
        parser.is_json = parser.rest.starts_with('{');
        (!parser.rest.is_empty()).then(|| parser.whole()).transpose()
    }

    /// Values with commas between them.
    pub fn parse_list(text: &'a str) -> Result<Vec<Self>, Mistake> {
        Ok(Parser::new(text)?.fields("", 0)?.into_iter().map(|field| field.node).collect())
    }

    pub fn fields(&self) -> &[Field<'a>] {
        if let Value::Map(fields) | Value::Call(_, fields) = &self.value { fields } else { &[] }
    }

    pub fn fields_mut(&mut self) -> Option<&mut Vec<Field<'a>>> {
        if let Value::Map(fields) | Value::Call(_, fields) = &mut self.value { Some(fields) } else { None }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.fields().iter().find(|field| field.is(name)).map(|field| &field.node)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.fields_mut()?.iter_mut().find(|field| field.is(name)).map(|field| &mut field.node)
    }

    /// The value at a dotted key.
    pub fn at(&self, key: &str) -> Option<&Self> {
        key.split('.').try_fold(self, |node, name| node.variant().unwrap_or(node).get(name))
    }

    /// The fields of a variant as JSON has it.
    pub fn variant(&self) -> Option<&Self> {
        let Value::Map(fields) = &self.value else { return None };
        fields.first().filter(|field| field.names_a_variant()).map(|field| &field.node)
    }
}

impl Field<'_> {
    pub fn is(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }

    pub fn names_a_variant(&self) -> bool {
        self.name.as_ref().is_some_and(|name| name.starts_with(char::is_uppercase))
    }
}

impl From<&Json> for Node<'_> {
    fn from(json: &Json) -> Self {
        let field =
            |(name, value): (&String, &Json)| Field { name: Some(name.clone()), line: 0, node: value.into() };
        let value = match json {
            Json::Null => Value::None,
            &Json::Bool(truth) => Value::Bool(truth),
            Json::Number(number) => number
                .as_i128()
                .map_or_else(|| Value::Real(number.as_f64().unwrap_or(f64::NAN)), Value::Whole),
            Json::String(text) => Value::Text(text.clone()),
            Json::Array(items) => Value::List(items.iter().map(Self::from).collect()),
            Json::Object(fields) => Value::Map(fields.iter().map(field).collect()),
        };
        Self { value, ..Self::default() }
    }
}

struct Parser<'a> {
    /// It starts at a token.
    rest: &'a str,
    /// What follows the last token, spaces and comments included.
    after_token: &'a str,
    line: usize,
    is_json: bool,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Result<Self, Mistake> {
        let mut parser = Self { rest: text, after_token: text, line: 1, is_json: false };
        parser.pass(0).map(|_| parser)
    }

    fn fail<T>(&self, cause: impl fmt::Display) -> Result<T, Mistake> {
        Err(Mistake { line: self.line, cause: cause.to_string() })
    }

    fn expected<T>(&self, what: &str) -> Result<T, Mistake> {
        match self.rest.lines().next() {
            Some(found) => self.fail(format_args!("expected {what} before `{}`", found.trim_end())),
            None => self.fail(format_args!("expected {what} before the end")),
        }
    }

    /// Returns the next `length` bytes, and moves past the spaces and comments after them.
    fn pass(&mut self, length: usize) -> Result<&'a str, Mistake> {
        let (token, mut rest) = self.rest.split_at(length);
        let mut depth = 0;
        self.after_token = rest;
        loop {
            rest = rest.trim_start();
            (rest, depth) = match rest.chars().next() {
                _ if rest.starts_with("/*") => (&rest[2..], depth + 1),
                _ if depth > 0 && rest.starts_with("*/") => (&rest[2..], depth - 1),
                Some(next) if depth > 0 => (&rest[next.len_utf8()..], depth),
                None if depth > 0 => return self.fail("a comment is never closed"),
                _ if rest.starts_with("//") => (rest.split_once('\n').unwrap_or_default().1, 0),
                _ => break,
            };
        }
        self.line += self.rest[..self.rest.len() - rest.len()].matches('\n').count();
        self.rest = rest;
        Ok(token)
    }

    fn take(&mut self, mark: &str) -> Result<bool, Mistake> {
        Ok(self.rest.starts_with(mark) && self.pass(mark.len()).map(|_| true)?)
    }

    fn whole(mut self) -> Result<Node<'a>, Mistake> {
        let node = self.node(0)?;
        match self.rest {
            "" => Ok(node),
            _ => self.fail("there is more than one value; a list goes in [brackets]"),
        }
    }

    fn node(&mut self, depth: usize) -> Result<Node<'a>, Mistake> {
        if depth > MAX_NESTING {
            return self.fail(format_args!("a scene may nest at most {MAX_NESTING} deep"));
        }
        let (start, line) = (self.rest, self.line);
        let value = if self.take("[")? {
            let items = self.fields("]", depth)?;
            if let Some(Field { name: Some(name), line, .. }) = items.iter().find(|item| item.name.is_some())
            {
                return Err(Mistake {
                    line: *line,
                    cause: format!("`{name}:` is in a list; fields go in (round brackets)"),
                });
            }
            Value::List(items.into_iter().map(|item| item.node).collect())
        } else if self.take("{")? {
            Value::Map(self.fields("}", depth)?)
        } else if self.take("(")? {
            Value::Call(None, self.fields(")", depth)?)
        } else if let Some(text) = self.string()? {
            Value::Text(text)
        } else {
            self.word(depth)?
        };
        let text = (!self.is_json).then(|| &start[..start.len() - self.after_token.len()]);
        Ok(Node { value, line, text })
    }

    /// Up to the `closing` bracket or, if that is empty, the end.
    fn fields(&mut self, closing: &str, depth: usize) -> Result<Vec<Field<'a>>, Mistake> {
        let is_closed =
            |rest: &str| if closing.is_empty() { rest.is_empty() } else { rest.starts_with(closing) };
        let mut fields = Vec::new();
        while !is_closed(self.rest) {
            let (line, first) = (self.line, self.node(depth + 1)?);
            let name = match &first.value {
                _ if closing.is_empty() || !self.rest.starts_with(':') => None,
                Value::Text(name) => Some(name.clone()),
                Value::Call(Some(name), fields) if fields.is_empty() => Some((*name).to_owned()),
                _ => None,
            };
            let node = if name.is_some() && self.take(":")? { self.node(depth + 1)? } else { first };
            fields.push(Field { name, line, node });
            if !self.take(",")? && !is_closed(self.rest) {
                return self.expected(&if closing.is_empty() {
                    "a comma".to_owned()
                } else {
                    format!("a comma or `{closing}`")
                });
            }
        }
        self.pass(closing.len()).map(|_| fields)
    }

    fn string(&mut self) -> Result<Option<String>, Mistake> {
        let opened = self.rest.strip_prefix('r').map_or(self.rest, |raw| raw.trim_start_matches('#'));
        let Some(inside) = opened.strip_prefix('"') else { return Ok(None) };
        let opening = self.rest.len() - inside.len();
        let mut is_escaped = false;
        let closes = |c: char| {
            let closes = c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            closes
        };
        let closing = format!("\"{}", "#".repeat(opening.saturating_sub(2)));
        let Some(end) = (if opening == 1 { inside.find(closes) } else { inside.find(&closing) }) else {
            return self.fail("a string is never closed");
        };
        let literal = &self.rest[..opening + end + closing.len()];
        // Each has escapes that the other lacks.
        let text = serde_json::from_str(literal).or_else(|_| ron::from_str(literal));
        let text = text.or_else(|error| self.fail(format_args!("{}, in `{literal}`", error.code)))?;
        self.pass(literal.len()).map(|_| Some(text))
    }

    /// A number, or a name with any fields after it.
    fn word(&mut self, depth: usize) -> Result<Value<'a>, Mistake> {
        let is_beyond = |c: char| !c.is_alphanumeric() && !"_.+-".contains(c);
        let word = &self.rest[..self.rest.find(is_beyond).unwrap_or(self.rest.len())];
        let is_name =
            word.starts_with(|c: char| c.is_alphabetic() || c == '_') && !["inf", "NaN"].contains(&word);
        let value = match word {
            "None" | "null" => Value::None,
            "true" | "false" => Value::Bool(word == "true"),
            _ if is_name => Value::Call(Some(word), Vec::new()),
            _ => match (ron::from_str::<u64>(word), ron::from_str::<i64>(word), ron::from_str(word)) {
                (Ok(whole), ..) => Value::Whole(whole.into()),
                (_, Ok(whole), _) => Value::Whole(whole.into()),
                (.., Ok(real)) => Value::Real(real),
                _ => return self.expected("a value"),
            },
        };
        self.pass(word.len())?;
        if !matches!(value, Value::Call(..)) || !self.take("(")? {
            return Ok(value);
        }
        let mut fields = self.fields(")", depth)?;
        Ok(match &mut fields[..] {
            [Field { name: None, node, .. }] if word == "Some" => std::mem::take(&mut node.value),
            _ => Value::Call(Some(word), fields),
        })
    }
}
