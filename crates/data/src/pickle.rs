//! Just enough of Python's pickle format for CIFAR-10's Python edition, as Python 2 or 3 saves it.
//!
//! Nothing is executed: a call or a class is an inert node that holds its arguments. Nodes sit in
//! one flat list and refer to each other by index, so no input can make this recurse.

use std::borrow::Cow;
use std::collections::HashMap;

/// A CIFAR-10 batch has about 20,000 nodes.
const MAX_NODES: usize = 1 << 20;

#[derive(Debug)]
enum Node<'a> {
    Int(i64),
    Bytes(&'a [u8]),
    /// A list, a tuple, a dictionary's keys and values in turn, or an object's arguments and state.
    Group(Vec<usize>),
}

#[derive(Debug, Default)]
struct Machine<'a> {
    input: &'a [u8],
    nodes: Vec<Node<'a>>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: HashMap<usize, usize>,
}

impl<'a> Machine<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.input.split_off(..count)
    }

    /// A little-endian unsigned number.
    fn number(&mut self, bytes: usize) -> Option<usize> {
        Some(self.take(bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn line(&mut self) -> Option<&'a [u8]> {
        self.take(self.input.iter().position(|&byte| byte == b'\n')? + 1)
    }

    fn push(&mut self, node: Node<'a>) {
        self.stack.push(self.nodes.len());
        self.nodes.push(node);
    }

    fn push_bytes(&mut self, length_bytes: usize) -> Option<()> {
        let length = self.number(length_bytes)?;
        self.take(length).map(|bytes| self.push(Node::Bytes(bytes)))
    }

    fn pop(&mut self, count: usize) -> Option<Vec<usize>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn above_mark(&mut self) -> Option<usize> {
        self.stack.len().checked_sub(self.marks.pop()?)
    }

    fn group(&mut self, count: usize) -> Option<()> {
        self.pop(count).map(|items| self.push(Node::Group(items)))
    }

    /// Moves the top `count` values into the group beneath them.
    fn extend(&mut self, count: usize) -> Option<()> {
        let items = self.pop(count)?;
        let Node::Group(group) = &mut self.nodes[*self.stack.last()?] else { return None };
        group.extend(items);
        Some(())
    }

    /// Returns the root node.
    fn run(&mut self) -> Option<usize> {
        for _ in 0..MAX_NODES {
            match self.take(1)?[0] {
                b'.' => return self.stack.pop(),
                0x80 => self.take(1).map(drop)?, // protocol
                0x95 => self.take(8).map(drop)?, // frame
                b'(' => self.marks.push(self.stack.len()),
                b'N' | 0x89 => self.push(Node::Int(0)), // None, False
                0x88 => self.push(Node::Int(1)),        // True
                b'K' => self.number(1).map(|n| self.push(Node::Int(n as i64)))?,
                b'M' => self.number(2).map(|n| self.push(Node::Int(n as i64)))?,
                b'J' => self.number(4).map(|n| self.push(Node::Int(i64::from(n as i32))))?,
                b'I' => self.line().map(|flag| self.push(Node::Int(i64::from(flag == b"01\n"))))?, // False, True
                b'U' | b'C' | 0x8c => self.push_bytes(1)?,
                b'T' | b'B' | b'X' => self.push_bytes(4)?,
                0x8e | 0x96 => self.push_bytes(8)?,
                b'}' | b']' | b')' => self.group(0)?,
                code @ 0x85..=0x87 => self.group(usize::from(code - 0x84))?, // short tuples
                b'R' | 0x93 => self.group(2)?,                               // a call, a class
                b't' => self.above_mark().and_then(|count| self.group(count))?,
                b'a' | b'b' => self.extend(1)?, // append, set state
                b's' => self.extend(2)?,
                b'e' | b'u' => self.above_mark().and_then(|count| self.extend(count))?,
                b'c' => self.line().and(self.line()).and_then(|_| self.group(0))?, // a module and a name
                code @ (b'q' | b'r' | 0x94) => {
                    let key = if code == 0x94 {
                        self.memo.len()
                    } else {
                        self.number(if code == b'q' { 1 } else { 4 })?
                    };
                    self.memo.insert(key, *self.stack.last()?);
                }
                code @ (b'h' | b'j') => {
                    let key = self.number(if code == b'h' { 1 } else { 4 })?;
                    self.stack.push(*self.memo.get(&key)?);
                }
                _ => return None,
            }
        }
        None
    }

    fn items(&self, node: usize) -> &[usize] {
        if let Node::Group(items) = &self.nodes[node] { items } else { &[] }
    }

    fn int(&self, node: usize) -> Option<i64> {
        if let Node::Int(value) = self.nodes[node] { Some(value) } else { None }
    }

    /// The last item of a call is its arguments, and that of an object its state.
    fn last_items(&self, node: usize) -> &[usize] {
        self.items(node).last().map_or(&[], |&last| self.items(last))
    }

    /// Below protocol 3, Python 3 writes bytes as the call `encode(text, "latin1")`.
    fn bytes(&self, node: usize) -> Option<Cow<'a, [u8]>> {
        match (&self.nodes[node], self.last_items(node)) {
            (Node::Bytes(bytes), _) => Some(Cow::Borrowed(bytes)),
            (_, &[text, codec]) => match (&self.nodes[text], &self.nodes[codec]) {
                (Node::Bytes(text), Node::Bytes(b"latin1")) => {
                    str::from_utf8(text).ok()?.chars().map(|c| u8::try_from(c).ok()).collect()
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// A key or a number. One long text may be named at every turn, and decoding it each time would take hours.
    fn few_bytes(&self, node: usize) -> Option<Cow<'a, [u8]>> {
        let text = self.last_items(node).first().map_or(node, |&text| text);
        matches!(self.nodes[text], Node::Bytes(bytes) if bytes.len() <= 16).then(|| self.bytes(node))?
    }

    fn entry(&self, dictionary: usize, key: &str) -> Option<usize> {
        let is_key = |pair: &&[usize]| self.few_bytes(pair[0]).is_some_and(|name| *name == *key.as_bytes());
        self.items(dictionary).chunks_exact(2).find(is_key).map(|pair| pair[1])
    }

    /// A numpy array's last size, whether it is column-major, and its bytes.
    fn array(&self, node: usize) -> Option<(i64, bool, Cow<'a, [u8]>)> {
        let (shape, by_column, bytes) = match *self.last_items(node) {
            [_, shape, _, flag, bytes] => (shape, self.int(flag)? == 1, bytes),
            // Protocol 5.
            [bytes, _, shape, order] => (shape, *self.bytes(order)? == *b"F", bytes),
            _ => return None,
        };
        Some((self.int(*self.items(shape).last()?)?, by_column, self.bytes(bytes)?))
    }

    /// A list of Python's or numpy's integers, or an array of `count`.
    fn labels(&self, node: usize, count: usize) -> Option<Vec<i64>> {
        let little_endian =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | i64::from(byte));
        if let Some((_, _, bytes)) = self.array(node) {
            return Some(bytes.chunks((bytes.len() / count).max(1)).map(little_endian).collect());
        }
        let scalar = |item: usize| {
            Some(little_endian(
                &self.few_bytes(*self.last_items(item).last()?).filter(|bytes| bytes.len() <= 8)?,
            ))
        };
        let label = |&item: &usize| self.int(item).or_else(|| scalar(item));
        self.items(node).iter().map(label).collect()
    }
}

/// The labels and the row-major pixels of a pickled batch of `images` images, or `None` if it is not one.
pub(crate) fn cifar_batch(input: &[u8], images: usize) -> Option<(Vec<i64>, Vec<u8>)> {
    let mut machine = Machine { input, ..Machine::default() };
    let root = machine.run()?;
    let labels = machine.labels(machine.entry(root, "labels")?, images)?;
    // With colours last, the bytes would be as many and in another order.
    let (_, by_column, bytes) =
        machine.array(machine.entry(root, "data")?).filter(|(last, ..)| *last != 3)?;
    let by_row = || (0..images).flat_map(|row| bytes.iter().skip(row).step_by(images).copied()).collect();
    Some((labels, if by_column { by_row() } else { bytes.to_vec() }))
}
