//! Just enough of Python's pickle format for CIFAR-10's Python edition.
//!
//! Nothing is executed: a call or a class is an inert node that holds its arguments. Nodes sit in
//! one flat list and refer to each other by index, so no input can make this recurse.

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
                b'c' => {
                    // A module and a name, a line each.
                    for _ in 0..2 {
                        self.take(self.input.iter().position(|&byte| byte == b'\n')? + 1)?;
                    }
                    self.group(0)?;
                }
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

    fn entry(&self, dictionary: usize, key: &str) -> Option<usize> {
        let is_key =
            |pair: &&[usize]| matches!(self.nodes[pair[0]], Node::Bytes(name) if name == key.as_bytes());
        self.items(dictionary).chunks_exact(2).find(is_key).map(|pair| pair[1])
    }
}

/// The labels and the row-major pixels of a pickled batch, or `None` if it is not one.
pub(super) fn cifar_batch(input: &[u8]) -> Option<(Vec<i64>, Vec<u8>)> {
    let mut machine = Machine { input, ..Machine::default() };
    let root = machine.run()?;
    let int = |&node: &usize| if let Node::Int(value) = machine.nodes[node] { Some(value) } else { None };
    let labels: Vec<i64> =
        machine.items(machine.entry(root, "labels")?).iter().map(int).collect::<Option<_>>()?;
    // A numpy array's last item is its state, which ends with a column-major flag and the bytes.
    // Protocol 5 makes it the arguments instead, which start with the bytes and end with "C" or "F".
    let state = machine.items(*machine.items(machine.entry(root, "data")?).last()?);
    let (bytes, by_column) = match state.iter().map(|&node| &machine.nodes[node]).collect::<Vec<_>>()[..] {
        [.., Node::Int(flag), Node::Bytes(bytes)] => (*bytes, *flag == 1),
        [Node::Bytes(bytes), .., Node::Bytes(order)] => (*bytes, order == b"F"),
        _ => return None,
    };
    let rows = labels.len();
    let by_row = || (0..rows).flat_map(|row| bytes.iter().skip(row).step_by(rows).copied()).collect();
    Some((labels, if by_column { by_row() } else { bytes.to_vec() }))
}
