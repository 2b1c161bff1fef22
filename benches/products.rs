//! Prints the cores' peak of multiply-adds a second, or else those of a scene's first round, as JSON. `tools/bench` reads it.
//!
//! `cargo bench --features internals --bench products -- [SCENE DATA_DIR KEY=VALUE...]`

use esper_sim::internals::{peak_rate, products};
use esper_sim::scene::Scene;
use esper_sim::{Devices, Options, Result};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [scene, data_dir, settings @ ..] = &arguments[..] else {
        println!("{}", peak_rate());
        return Ok(());
    };
    let mut scene = Scene::load(scene)?;
    settings
        .iter()
        .filter_map(|setting| setting.split_once('='))
        .try_for_each(|(key, value)| scene.set(key, value))?;
    let options = Options::default().devices(Devices::cpu()).data_dir(data_dir).no_download();
    println!("{}", serde_json::json!(products(&scene, &options)?));
    Ok(())
}
