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
    assert_eq!(draft.finish(&[]).unwrap_err(), "Linear `unread`: its result never reaches the output");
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
fn a_slot_widens_only_between_two_layers_that_nothing_else_joins() {
    use crate::lifecycle::Blend;
    use crate::scene::Blueprint::Widen;
    use crate::scene::Blueprint::WidenSmall;
    // The parameters that `Widen` and `WidenSmall` add in the slot `a`.
    for (layers, expected) in [
        (r#"Conv(3), BatchNorm, Slot("a"), Relu, Conv(5, 1), Mean"#, Some([4 * 17, 2 * 17])),
        (r#"Conv(6, 1), Slot("a"), Depthwise(), GroupNorm(2), Silu, Mean"#, Some([6 * 24, 3 * 24])),
        (r#"Conv(4, stride: 7), Slot("a"), Flatten, Dropout(0.1)"#, Some([4 * 50, 2 * 50])),
        (r#"Conv(2), Residual([Conv(9, 1), Relu, Slot("a"), Conv(2, 1)]), Mean"#, Some([9 * 5, 4 * 5])),
        (r#"Conv(2), Residual([Conv(2)]), Slot("a"), Mean"#, None),
        (r#"Conv(4), Slot("a"), Conv(4, groups: 2), Mean"#, None),
        (
            r#"Conv(4), Slot("a"), Gated([Mean, Depthwise(1)]), Gated([Conv(4)]), Mean"#,
            Some([4 * 48, 2 * 48]),
        ),
        (r#"MaxPool(2), Slot("a"), Mean"#, None),
    ] {
        let host = format!("host=Layers([{layers}, Linear(10)])");
        let catalog = catalog(&[&host, "blueprints=[Norm, Widen, WidenSmall]"]).unwrap();
        let added = |blueprint| catalog.seed(SeedKey::new(0, blueprint, Blend::Add)).parameters();
        assert_eq!(catalog.fits(0, Widen).then(|| [Widen, WidenSmall].map(added)), expected, "{layers}");
    }
    let crowd: String = (0..5).map(|slot| format!(r#"(name: "{slot}", block: 0),"#)).collect();
    let crowded = catalog(&[&format!("slots=[{crowd}]"), "blueprints=[Widen]"]).unwrap();
    assert_eq!([3, 4].map(|slot| crowded.fits(slot, Widen)), [true, false]);
    for (settings, expected) in [
        (&["host=ResNet()", "blueprints=[Widen]"][..], "Widen fits none of the host's slots"),
        (
            &["host=ResNet()", r#"controller=Schedule([(slot: "mid", blueprint: Widen)])"#],
            "does not fit slot `mid`",
        ),
        (&["max_parameters=389"], "the host alone has 390"),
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
        .map(|slot| wide.seed(SeedKey::new(slot, blueprint, crate::lifecycle::Blend::Add)).parameters());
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
    // Each of 8 tokens attends to itself and those before it: 36 pairs, for scores and for values.
    assert_eq!(host(&TEXT), 3 * (8 * 12 * 12 * 12 + 36 * 2 * 12) + 8 * 12 * 256);
}
