use esper_base::testing::assert_close;
use esper_torch::read_back;
use esper_torch::tch::Tensor;
use rand::RngExt;

use super::reference::Reference;
use super::*;
use crate::ppo::player::Player;

#[test]
fn playing_step_by_step_matches_libtorch_on_whole_episodes() {
    // 67 episodes make two jobs and a short tile.
    let mut policy = learner(odd_spec(), 1).policy;
    let mut stream = Key::of_run(3).stream(Purpose::Batches);
    let mut noise = |count: usize| (0..count).map(|_| stream.random_range(-0.5..0.5)).collect::<Vec<f32>>();
    policy.values = noise(policy.spec.parameters());
    for episodes in [1, 67] {
        let rows = 4 * episodes;
        let (observations, tokens): (_, Vec<i64>) =
            (noise(rows * 7), (0..2 * rows as i64).map(|index| index * 5 % 6 - 1).collect());
        let choices: Vec<[u8; 3]> = (0..rows).map(|row| [row as u8 % 6, (row / 2 % 3) as u8, 0]).collect();
        let (network, shape) = (Reference::new(&policy), [4, episodes as i64, -1]);
        let states = network
            .unroll(&Tensor::from_slice(&observations).view(shape), &Tensor::from_slice(&tokens).view(shape));
        let logits = (0..3).map(|head| network.logits(head, &states, choices.iter().map(|row| &row[..])));
        let expected: Vec<Tensor> = logits.chain([network.values(&states)]).collect();

        let (mut player, mut played) = (Player::new(&policy, episodes), vec![Vec::new(); 4]);
        let inputs = observations.chunks(episodes * 7).zip(tokens.chunks(episodes * 2));
        for ((observations, tokens), choices) in inputs.zip(choices.chunks(episodes)) {
            let mut turn = player.step(
                &Vec::from_iter(0..episodes),
                &observations.chunks(7).zip(tokens.chunks(2)).collect::<Vec<_>>(),
            );
            for (head, played) in played[..3].iter_mut().enumerate() {
                played.extend(
                    turn.logits(head, &choices.iter().map(|row| &row[..]).enumerate().collect::<Vec<_>>()),
                );
            }
            played[3].extend(turn.values());
        }
        for (output, (played, expected)) in played.iter().zip(&expected).enumerate() {
            assert_close(played, &read_back(expected).unwrap(), 1e-5, (episodes, output));
        }
    }
}
