use esper_base::Shape;
use esper_base::testing::refusal;
use esper_network::*;

use crate::Options;
use crate::scene::Scene;
use crate::task::with_slots;
use crate::testing::{TEXT, scene};

fn catalog(settings: &[&str]) -> crate::Result<Catalog> {
    let mut scene = Scene::built_in("quick")?;
    settings
        .iter()
        .filter_map(|setting| setting.split_once('='))
        .try_for_each(|(key, value)| scene.set(key, value))?;
    let (scene, options) = (with_slots(scene)?, Options::default());
    options.catalog(&scene, &options.data(&scene)?)
}

#[test]
fn a_graph_that_cannot_run_is_refused_with_its_layer_and_its_shapes() {
    for (layers, expected) in [
        (
            "Conv(4), Conv(6, groups: 4)",
            "item 2, Conv 3x3, 4 groups `conv2`: 4 groups do not divide 6 channels",
        ),
        ("Conv(4, 15, padding: 0)", "a kernel of 15x15 does not fit its input, 14x14x1"),
        ("Conv(4, stride: 0)", "each must be from 1 to 1024"),
        ("MaxPool(2, padding: 2)", "must be less than the kernel"),
        ("MaxPool(0, ceil: true)", "each must be from 1 to 1024"),
        ("Conv(0)", "it has 0 channels"),
        (r#"Conv("1e300x")"#, "it must have from 1 to"),
        (
            "Conv(4), Residual([Relu, Conv(8)])",
            "item 2, Add: its two values must have one shape, but have 14x14x8 and 14x14x4",
        ),
        ("Conv(4), Gated([Mean, Linear(3)])", "a factor of 3 cannot be spread over 14x14x4"),
        ("Conv(4), GroupNorm(3)", "3 groups do not divide 4 channels"),
        ("Dropout(1.0)", "the rate is 1"),
        ("Attention(1)", "are for Text"),
        ("Conv(10)", "gives 14x14x10, and the data needs 10; end with Mean or Flatten, and then Linear"),
        ("Mean, Linear(7)", r#"end with Linear("classes")"#),
        ("", "the last layer gives 14x14x1"),
        ("Convolution(4)", "did you mean `Conv`"),
        ("Conv(4, strid: 2)", "did you mean `stride`"),
        (r#"Linear("wide")"#, r#"a width such as 64, "0.5x" or "classes""#),
        (r#"Slot("a"), Slot("a"), Mean, Linear(10)"#, "two are named `a`"),
    ] {
        let message = refusal(catalog(&[&format!("host=Layers([{layers}])")]));
        assert!(message.contains(expected), "{layers}: {message}");
    }
    let mut draft = Draft::new(Shape::vector(3));
    draft.named("unread", INPUT, Layer::linear(2, true)).unwrap();
    draft.named("head", INPUT, Layer::linear(2, true)).unwrap();
    assert_eq!(draft.finish().unwrap_err(), "Linear `unread`: its result never reaches the output");
}

#[test]
fn a_blueprint_that_cannot_grow_is_refused_with_its_name_and_its_slot() {
    for (base, blueprints, expected) in [
        (
            &[][..],
            r#"Custom("a", [Conv("2x")])"#,
            "`a` cannot grow in slot `early`: it turns 7x7x4 into 7x7x8",
        ),
        (&[], r#"Custom("a", [Relu])"#, "no parameter to learn"),
        (&[], r#"Custom("a", [Conv(), Slot("b")])"#, "Slot are for hosts"),
        (&[], r#"Custom("Norm", [Conv()])"#, "it is built in"),
        (&[], r#"Custom("a", [Conv()]), Custom("a", [Conv()])"#, "lists `a` twice"),
        (&[], "FlexAttention", "does not fit a Cnn host"),
        (&[], "", "blueprints is empty"),
        (
            &["controller=Schedule([(slot: \"mid\", blueprint: Norm)])"],
            "ConvLight",
            "not among the scene's blueprints",
        ),
        (
            &[r#"controller=Schedule([(slot: "mid", blueprint: Custom("wyde"))])"#],
            r#"Custom("wide", [Conv()])"#,
            "did you mean `wide`",
        ),
        (&TEXT, r#"Custom("a", [Conv()])"#, "would let a token see later ones"),
        (&TEXT, r#"Custom("a", [BatchNorm])"#, "would let a token see later ones"),
    ] {
        let message = refusal(catalog(&[base, &[&format!("blueprints=[{blueprints}]")]].concat()));
        assert!(message.contains(expected), "{blueprints}: {message}");
    }
}

#[test]
fn what_the_host_has_no_place_for_is_refused_with_the_reason() {
    let schedule = |entry: &str| format!(r#"controller=Schedule([(slot: "a", blueprint: {entry})])"#);
    let on_data = r#"host=Layers([MaxPool(2), Slot("a"), Mean, Linear(10)])"#;
    let joined = r#"host=Layers([Conv(2), Concat([[], [Conv(2)]]), Slot("a"), Mean, Linear(10)])"#;
    let narrowing = "blueprints=[Narrow]";
    for (settings, expected) in [
        (&[on_data, "blueprints=[Widen]"][..], "Widen fits none of the host's slots"),
        (&[on_data, &schedule("Narrow")], "slot `a`, as they are the data's"),
        (&[joined, &schedule("Widen")], "as they are of several groups"),
        (&[joined, &schedule("Widen, style: Gated")], "blends by Add alone"),
        (&[on_data, "controller=Rescale(2)"], "no channels that Rescale can change"),
        (&["controller=Rescale"], "needs a `scale`, or else max_parameters"),
        (&["controller=Rescale(scale: 0)"], "it must be from 0.01 to 64"),
        (&["controller=Rescale(2, from: 0.9)"], "takes 6 epochs, and none fits in 25"),
        (&["controller=Rescale(2, stepps: 2)"], "did you mean `steps`"),
        (&["controller=Rescale(2)", "telemetry.record=true"], "a recording cannot hold"),
        (&["max_parameters=389"], "the host alone has 390"),
        (&[narrowing, "max_parameters=28"], "can narrow it to 29 at best"),
        (&[narrowing, "max_multiply_adds=1000", "epochs=6"], "epochs must be at least 7"),
        (&[r#"slots=[(name: "a", layer: "block0.cnv")]"#], "did you mean `block0.conv`"),
        (&[r#"slots=[(name: "a")]"#], "needs a `block` or a `layer`"),
        (&["slots=Branches"], "Everywhere"),
        (&["blueprints=Brunches"], "a list in [brackets], or Branches"),
    ] {
        let message = refusal(catalog(settings));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_blueprints_widths_follow_its_slot_and_the_default_list_follows_the_host() {
    let wide =
        catalog(&[r#"blueprints=[Custom("wide", [Linear("2x"), Relu, Linear("1x")]), Norm]"#]).unwrap();
    let blueprint = wide.menu.find("wide").unwrap();
    let sizes = [0, 2]
        .map(|slot| wide.branch(SeedKey::new(slot, blueprint, crate::lifecycle::Blend::Add)).parameters());
    assert_eq!(
        (
            wide.menu.indexed.iter().position(|&indexed| indexed == blueprint).unwrap(),
            wide.menu.offered.len(),
            sizes
        ),
        (13, 2, [4 * 8 + 8 + 8 * 4 + 4, 16 * 32 + 32 + 32 * 16 + 16])
    );
    assert_eq!(
        format!("{:?}", scene(&["host=Mlp()"]).menu().offered),
        "[Attention, Norm, Lora, MlpSmall, Mlp]"
    );
    assert_eq!(scene(&["host=ResNet()"]).menu(), scene(&[]).menu());
}

#[test]
fn a_scene_that_names_no_slots_gets_one_after_each_block_up_to_eight() {
    let three = r#"slots=[(name: "early", block: 0), (name: "mid", block: 1), (name: "late", block: 2)]"#;
    for (settings, expected) in [
        (&["host.widths=[2, 2, 2, 2, 2]"][..], "early mid late"),
        (&["host.widths=[2, 2]"], "block0 block1"),
        (&["host=ResNet()"], "early mid late"),
        (&["host=ResNet(widths: [2, 2, 2, 2], blocks: 1)"], "block0 block1 block2 block3"),
        (&[three, "host=ResNet(widths: [2, 2, 2, 2], blocks: 1)"], "early mid late"),
        (
            &["host=Mlp(widths: [2, 2, 2, 2, 2, 2, 2, 2, 2, 2])"],
            "block0 block1 block2 block4 block5 block6 block7 block9",
        ),
        (
            &["host=Layers([Conv(2), BatchNorm, Relu, MaxPool(2), Flatten, Linear(5), Relu, Linear(10)])"],
            "block0 block1",
        ),
        (
            &[r#"host=Layers([Conv(2), Residual([Conv(), Slot("in")]), Slot("after"), Mean, Linear(10)])"#],
            "in after",
        ),
        (&["host=Layers([Flatten, Linear(10)])"], ""),
    ] {
        assert_eq!(catalog(settings).unwrap().slots.join(" "), expected, "{settings:?}");
    }
}

#[test]
fn multiply_adds_count_each_product_of_matrices() {
    let host = |settings: &[&str]| catalog(settings).unwrap().host.multiply_adds();
    let layers = "host=Layers([Conv(4, stride: 2), Conv(6, 1, groups: 2), Flatten, Linear(10)])";
    assert_eq!(host(&[layers]), 7 * 7 * 4 * 9 + 7 * 7 * 6 * 2 + 7 * 7 * 6 * 10);
    // An export multiplies all 64 pairs of 8 tokens, the hidden ones too, for scores and for values.
    assert_eq!(host(&TEXT), 3 * (8 * 12 * 12 * 12 + 64 * 2 * 12) + 8 * 12 * 256);
}
