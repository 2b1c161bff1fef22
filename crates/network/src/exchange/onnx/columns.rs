//! The start of a table's graph, in which its columns become features as [`Column::features`] has them.

use std::f64::consts::TAU;

use esper_data::{Column, Feature};

use super::proto::{Attribute, DOUBLE, FLOAT, INT64};
use super::write::Writer;

/// The type of the input.
pub(super) fn element(columns: &[Column]) -> i32 {
    if columns.iter().any(|column| column.needs_float64) { DOUBLE } else { FLOAT }
}

/// Adds to a graph whose numbers are of one `element`.
struct Encoder<'a> {
    graph: &'a mut Writer,
    element: i32,
}

impl Encoder<'_> {
    fn numbers(&mut self, shape: &[usize], values: impl Iterator<Item = f64>) -> String {
        let bytes = |value: f64| match self.element {
            DOUBLE => value.to_le_bytes().to_vec(),
            _ => (value as f32).to_le_bytes().to_vec(),
        };
        let bytes = values.flat_map(bytes).collect();
        self.graph.initializer(self.element, shape, bytes)
    }

    /// `op` of `x` and a constant.
    fn with(&mut self, op: &str, x: &str, shape: &[usize], values: impl Iterator<Item = f64>) -> String {
        let constant = self.numbers(shape, values);
        let attributes = Vec::from_iter((op == "Mod").then(|| Attribute::count("fmod", 1)));
        self.graph.op(op, &[x, &constant], attributes)
    }

    fn indices(&mut self, indices: &[usize]) -> String {
        self.graph.initializer(
            INT64,
            &[indices.len()],
            indices.iter().flat_map(|&index| (index as i64).to_le_bytes()).collect(),
        )
    }

    fn gather(&mut self, x: &str, indices: &[usize]) -> String {
        let indices = self.indices(indices);
        self.graph.op("Gather", &[x, &indices], vec![Attribute::count("axis", 1)])
    }

    fn as_floats(&mut self, x: &str) -> String {
        self.graph.op("Cast", &[x], vec![Attribute::count("to", FLOAT as usize)])
    }

    /// Each is its first height, and a clipped ramp for each piece. Short ones are padded with level pieces.
    fn curves(&mut self, x: &str, curves: &[&[[f64; 2]]]) -> String {
        let shape = [curves.len(), curves.iter().map(|curve| curve.len() - 1).max().unwrap_or(1)];
        let pieces = |part: fn([[f64; 2]; 2]) -> f64| {
            let piece = |curve: &[[f64; 2]], at: usize| {
                curve.get(at + 1).map_or([[0.0, 0.0], [1.0, 0.0]], |&end| [curve[at], end])
            };
            curves.iter().flat_map(move |curve| (0..shape[1]).map(move |at| part(piece(curve, at))))
        };
        let x = self.graph.reshape(x, &[shape[0], 1]);
        let x = self.with("Sub", &x, &shape, pieces(|[start, _]| start[0]));
        let x = self.with("Div", &x, &shape, pieces(|[start, end]| end[0] - start[0]));
        let [low, high] = [0.0, 1.0].map(|bound| self.numbers(&[], [bound].into_iter()));
        let x = self.graph.op("Clip", &[&x, &low, &high], vec![]);
        let (x, axes) =
            (self.with("Mul", &x, &shape, pieces(|[start, end]| end[1] - start[1])), self.indices(&[2]));
        let x = self.graph.op("ReduceSum", &[&x, &axes], vec![Attribute::count("keepdims", 0)]);
        self.with("Add", &x, &shape[..1], curves.iter().map(|curve| curve[0][1]))
    }

    /// `features` are of one kind, and `x` has the value that each reads.
    fn block(&mut self, x: &str, features: &[Feature]) -> String {
        let (shape, each) = ([features.len()], || features.iter().copied());
        let y = match features[0] {
            Feature::Itself | Feature::Blank => x.to_owned(),
            Feature::Curve(_) => self.curves(
                x,
                &Vec::from_iter(
                    each().filter_map(|own| if let Feature::Curve(curve) = own { Some(curve) } else { None }),
                ),
            ),
            Feature::Wave { .. } => {
                let waves = || {
                    each().filter_map(|own| {
                        if let Feature::Wave { period, phase } = own { Some((period, phase)) } else { None }
                    })
                };
                let x = self.with("Mod", x, &shape, waves().map(|(period, _)| period));
                let x = self.with("Mul", &x, &shape, waves().map(|(period, _)| TAU / period));
                let x = self.with("Add", &x, &shape, waves().map(|(_, phase)| phase));
                self.graph.op("Sin", &[&x], vec![])
            }
            Feature::Is(_) => self.with(
                "Equal",
                x,
                &shape,
                each().filter_map(|own| if let Feature::Is(code) = own { Some(code as f64) } else { None }),
            ),
        };
        self.as_floats(&y)
    }
}

/// The features of `columns`, a kind at a time. Each has its place among all, and the column that it reads.
fn by_kind(columns: &[Column]) -> Vec<Vec<(usize, usize, Feature<'_>)>> {
    let all = (0..)
        .zip(columns)
        .flat_map(|(source, column)| column.features().map(move |feature| (source, feature)));
    let mut kinds = vec![Vec::new(); 5];
    for (place, (source, feature)) in all.enumerate() {
        let kind = match feature {
            Feature::Itself => 0,
            Feature::Curve(_) => 1,
            Feature::Wave { .. } => 2,
            Feature::Is(_) => 3,
            Feature::Blank => 4,
        };
        kinds[kind].push((place, source, feature));
    }
    kinds.retain(|features| !features.is_empty());
    kinds
}

/// The most values that an export holds at once while it turns a row of these `columns` into features.
pub fn encoding_activations(columns: &[Column]) -> usize {
    let (kinds, row) = (by_kind(columns), columns.len());
    let flags_blanks = kinds.last().is_some_and(|last| matches!(last[0].2, Feature::Blank));
    // The filled cells live until the last kind that reads them, and the flags until theirs.
    let rows_held = |next: usize| {
        usize::from(next + usize::from(flags_blanks) < kinds.len())
            + usize::from(flags_blanks && next < kinds.len())
    };
    let (mut most, mut done) = (3 * row, 0);
    for (index, features) in kinds.iter().enumerate() {
        let pieces =
            features.iter().map(|own| if let Feature::Curve(curve) = own.2 { curve.len() - 1 } else { 1 });
        let gathering = rows_held(index) * row + features.len();
        let computing = rows_held(index + 1) * row + 2 * features.len() * pieces.fold(1, usize::max);
        most = most.max(done + gathering.max(computing));
        done += features.len();
    }
    most.max(2 * done)
}

impl Writer {
    /// Its last operator then gives the features that `input`'s `columns` become.
    pub fn encode_columns(&mut self, input: &str, columns: &[Column]) {
        let mut encoder = Encoder { graph: self, element: element(columns) };
        let fills = encoder.numbers(&[columns.len()], columns.iter().map(|column| column.fill));
        // Infinity less itself is NaN too.
        let zeros = encoder.graph.op("Sub", &[input, input], vec![]);
        let zeros = encoder.as_floats(&zeros);
        let blanks = encoder.graph.op("IsNaN", &[&zeros], vec![]);
        let filled = encoder.graph.op("Where", &[&blanks, &fills, input], vec![]);

        let (kinds, mut blocks) = (by_kind(columns), Vec::new());
        for block in &kinds {
            let (sources, features): (Vec<usize>, Vec<Feature>) =
                block.iter().map(|own| (own.1, own.2)).unzip();
            let x = encoder
                .gather(if matches!(features[0], Feature::Blank) { &blanks } else { &filled }, &sources);
            blocks.push(encoder.block(&x, &features));
        }
        let joined = encoder.graph.op(
            "Concat",
            &Vec::from_iter(blocks.iter().map(String::as_str)),
            vec![Attribute::count("axis", 1)],
        );
        let mut places = vec![0; Column::width(columns)];
        kinds.iter().flatten().enumerate().for_each(|(place, own)| places[own.0] = place);
        encoder.gather(&joined, &places);
    }
}
