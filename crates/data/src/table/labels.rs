//! The column of classes.

use std::collections::HashMap;

use esper_base::notes::some_of;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::grid::Grid;
use super::numbers::any_number;
use super::spelling::{Distinct, folded, is_blank, is_blank_number, is_code_among, truth, without_zeros};
use super::times;

/// More classes than this may be a quantity.
const FEW_CLASSES: usize = 20;
/// A class this many times as common as one that is a letter away is taken for its right spelling.
const SLIP: usize = 25;

/// For each row, whether it has a label. The user has said that `blanks` are none, and that `spellings` are.
pub(super) fn are_given(
    grid: &Grid,
    column: usize,
    blanks: &[String],
    spellings: &[Vec<String>],
) -> Vec<bool> {
    let distinct = Distinct::of(grid.cells(column));
    let others: Vec<&str> = distinct.texts.iter().copied().filter(|text| !is_blank_number(text)).collect();
    let are_plain =
        others.len() > 1 && others.iter().all(|text| truth(text).is_some() || any_number(text).is_some());
    let is_given = |&text: &&str| match is_blank(text) {
        _ if blanks.iter().any(|blank| blank == text) => false,
        _ if spellings.iter().flatten().any(|spelling| spelling == text) => true,
        true => is_code_among(text, &others),
        false => !(are_plain && is_blank_number(text) && !text.eq_ignore_ascii_case("unknown")),
    };
    distinct.spread(&distinct.texts.iter().map(is_given).collect::<Vec<_>>())
}

/// The classes, and each row's index among them. Each list of `spellings` is one class, named by its first.
/// Unless they `are_codes`, many numbers may be refused as a quantity.
pub(super) fn classes(
    grid: &Grid,
    column: usize,
    spellings: &[Vec<String>],
    are_codes: bool,
) -> Result<(Vec<String>, Vec<u32>), String> {
    let (name, distinct) = (&grid.names[column], Distinct::of(grid.cells(column)));
    let indices: HashMap<&str, usize> = distinct.texts.iter().copied().zip(0..).collect();
    let mut classes: Vec<(&str, Vec<usize>)> = Vec::new();
    let mut is_listed = vec![false; distinct.texts.len()];
    for list in spellings.iter().filter(|list| !list.is_empty()) {
        let find = |spelling: &String| match indices.get(spelling.trim()) {
            Some(&index) if !std::mem::replace(&mut is_listed[index], true) => Ok(index),
            _ => Err(format!("data.source.spellings lists `{spelling}` twice, or no row has that `{name}`")),
        };
        classes.push((list[0].trim(), list.iter().map(find).collect::<Result<_, _>>()?));
    }
    let (listed, rest) =
        (classes.len(), Vec::from_iter((0..is_listed.len()).filter(|&index| !is_listed[index])));
    let are_whole = distinct.texts.iter().all(|text| without_zeros(text).parse::<i128>().is_ok());
    for set in distinct.joined(&rest, &[], |_| true) {
        let own = distinct.name_of(&set);
        classes.push((if are_whole { without_zeros(own) } else { own }, set));
    }
    let counted: Vec<(&str, usize)> = classes
        .iter()
        .map(|(class, set)| (*class, set.iter().map(|&index| distinct.counts[index]).sum()))
        .collect();
    if classes.len() < 2 || (!are_codes && is_quantity(&counted, grid.len())) {
        return Err(format!(
            "`{name}` has {} different values in {} rows; it must hold at least 2 classes, and not a quantity. Sort a quantity into ranges; if these are classes, list the column in data.source.categories",
            classes.len(),
            grid.len()
        ));
    }
    refuse_nearly_alike(name, &counted, listed)?;

    let are_numbers = classes.iter().all(|(class, _)| any_number(class).is_some());
    let value = |class: &str| any_number(class).filter(|_| are_numbers).unwrap_or_default();
    classes.sort_by(|a, b| value(a.0).total_cmp(&value(b.0)).then(a.0.cmp(b.0)));
    let mut labels = vec![0; distinct.texts.len()];
    (0..).zip(&classes).for_each(|(label, (_, set))| set.iter().for_each(|&index| labels[index] = label));
    Ok((classes.into_iter().map(|(class, _)| class.to_owned()).collect(), distinct.spread(&labels)))
}

/// Takes each class with its rows. Classes that are numbered count from 0 or 1, and are not bunched in the middle.
pub fn is_quantity(classes: &[(&str, usize)], rows: usize) -> bool {
    if classes.len() <= FEW_CLASSES || classes.len() > rows / 2 {
        return classes.len() > FEW_CLASSES;
    }
    let is_code = |class: &str| {
        class.len() > 1 && class.starts_with('0') && class.bytes().all(|byte| byte.is_ascii_digit())
    };
    let number =
        |&(class, count): &(&str, usize)| Some((any_number(class).filter(|_| !is_code(class))?, count));
    let Some(mut numbers) = classes.iter().map(number).collect::<Option<Vec<_>>>() else {
        return classes.iter().all(|(class, _)| times::readings(class) != [None; 2]);
    };
    numbers.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (least, greatest) = (numbers[0].0, numbers[numbers.len() - 1].0);
    let rows_within =
        |range: std::ops::Range<usize>| numbers[range].iter().map(|&(_, count)| count).sum::<usize>();
    let quarter = numbers.len() / 4;
    let is_bunched = rows_within(quarter..numbers.len() - quarter) as f64 > 0.7 * rows as f64
        && numbers.windows(2).map(|pair| pair[0].1.abs_diff(pair[1].1)).sum::<usize>() < rows / 2;
    let gaps: Vec<f64> = numbers.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    let step = gaps.iter().copied().fold(f64::INFINITY, f64::min);
    let is_ladder = 2 * gaps.iter().filter(|&&gap| gap < 1.01 * step).count() > gaps.len();
    let is_numbering =
        step == 1.0 && [0.0, 1.0, -1.0].contains(&least) && greatest < 2.0 * numbers.len() as f64;
    let is_sparse = 3 * numbers.iter().filter(|&&(_, count)| count <= 2).count() > numbers.len();
    is_bunched || (!is_numbering && (is_ladder || is_sparse))
}

/// Without accents, a final full stop, or what divides its words.
fn skeleton(class: &str) -> String {
    let letters: Vec<char> = folded(class).nfd().filter(|&c| !is_combining_mark(c)).collect();
    let divides = |at: usize| {
        " _-".contains(letters[at])
            && at > 0
            && letters[at - 1].is_alphabetic()
            && letters.get(at + 1).is_some_and(|next| next.is_alphabetic())
    };
    (0..letters.len()).filter(|&at| !divides(at)).map(|at| letters[at]).collect()
}

/// The first `listed` of the `classes` are known to differ from all others.
fn refuse_nearly_alike(name: &str, classes: &[(&str, usize)], listed: usize) -> Result<(), String> {
    let (mut seen, mut pairs) = (HashMap::new(), Vec::new());
    let open = &classes[listed..];
    for &(class, _) in open {
        // Single letters with and without accents are an alphabet, and case has been dealt with.
        let other = *seen.entry(skeleton(class)).or_insert(class);
        let is_distinct = other.to_lowercase() == class.to_lowercase()
            || class.chars().count().max(other.chars().count()) == 1;
        pairs.extend((!is_distinct).then_some([other, class]));
    }
    let is_word = |class: &str| class.len() >= 6 && !class.contains(|c: char| c.is_numeric() || c == ' ');
    let words: Vec<_> = open.iter().filter(|(class, _)| is_word(class) && open.len() <= 500).collect();
    for &&(common, count) in &words {
        let is_slip = |other: &str| {
            let is_reordered =
                || Vec::from_iter(other.bytes()).iter().all(|byte| common.as_bytes().contains(byte));
            strsim::osa_distance(common, other) == 1
                && (common.len() != other.len() || is_reordered())
                && skeleton(common) != skeleton(other)
        };
        pairs.extend(
            words
                .iter()
                .filter(|&&&(other, few)| SLIP * few <= count && is_slip(other))
                .map(|other| [common, other.0]),
        );
    }
    if pairs.is_empty() {
        return Ok(());
    }
    pairs.iter_mut().for_each(|pair| {
        pair.sort_by_key(|class| std::cmp::Reverse(open.iter().find(|own| own.0 == *class).map(|own| own.1)))
    });
    pairs.truncate(20);
    let apart: Vec<[&str; 1]> = pairs.iter().map(|&[_, rarer]| [rarer]).collect();
    Err(format!(
        "`{name}` has classes that are spelt nearly alike: {}. To join each pair, spell them alike or set data.source.spellings={pairs:?}; to keep them apart, set data.source.spellings={apart:?}",
        some_of(pairs.iter().map(|[first, second]| format!("`{first}` and `{second}`")))
    ))
}
